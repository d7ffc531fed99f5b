// Goes back up a walk, and makes an instruction of each use.
#include "compiler/fuse/walk.h"
#include "support/base/numbers.h"

static int emit(walk *w, struct body_step step) {
    if (w->out.count == UINT16_MAX)
        arena_raise(&w->f->walking, WICK_LIMIT, "a kernel has at most %d instructions", UINT16_MAX);
    if (step.map) step.map = arena_copy(&w->f->scratch, step.map, 1, sizeof *step.map);
    *ARENA_PUSH(&w->f->scratch, w->out.steps, w->out.count) = step;
    return (int)w->out.count - 1;
}

address address_of(const fusion *f, const expr *value, int64_t element) {
    if (value->kind == EXPR_MEMORY)
        return (address){IN_ARGUMENT, value->index,
                         .offset = element * dtypes[value->storage].size};
    if (value->kind == EXPR_TOTAL) return (address){IN_TOTAL, .index = value->index};
    const output *home = f->states[value->id].home;
    if (home)
        return (address){IN_ARGUMENT, home->argument,
                         .offset = element * dtypes[home->storage].size};
    return (address){IN_TEMPORARY, value->id,
                     .offset = f->states[value->id].temporary_offset +
                               element * dtypes[temporary_storage(value)].size};
}

// Makes the step a load of `source`, which is an argument's memory or has been stored.
static void set_load(const fusion *f, struct body_step *step, const expr *source,
                     const index_map *map) {
    step->instruction.code = DO_LOAD;
    step->instruction.storage = storage_of_source(source);
    step->address = address_of(f, source, map->offset);
    step->map = map;
}

static int emit_leaf(walk *w, const use *at) {
    const expr *value = at->value;
    struct body_step step = {.instruction.type = value->type, .origin = value};
    if (value->kind == EXPR_LITERAL) {
        step.instruction.code = DO_LITERAL;
        step.instruction.bits = host_value_bits(value->value, value->type);
    } else if (value->on_host) {
        step.instruction.code = value->per_task ? DO_PARAMETER : DO_COMMON;
    } else if (value->kind == EXPR_INDEX) {
        step.instruction.code = DO_INDEX;
        step.address = (address){.offset = at->index->offset, .is_number = true};
        step.map = at->index;
    } else {
        set_load(w->f, &step, value, at->place);
    }
    return emit(w, step);
}

static use *behind_views(use *at) {
    while (is_move(at->value) && at->operands[0]) at = at->operands[0];
    return at;
}

// A lone 64-bit number, such as a total, is narrowed as it is loaded, and so is the index.
// Otherwise they would halve the vectors of a whole CPU kernel.
static bool emit_narrowed_leaf(walk *w, use *cast) {
    const primitive op = cast->value->op;
    if (cast->value->kind != EXPR_PRIMITIVE || (op != PRIM_to_f32 && op != PRIM_to_i32))
        return false;
    const use *source = behind_views(cast->operands[0]);
    const expr *value = source->value;
    const bool is_lone_number =
        type_size(value->type) == 8 && !value->on_host && !is_computed_here(w, value) &&
        memcmp(source->index->stride, everywhere.stride, sizeof everywhere.stride) == 0;
    if (value->kind == EXPR_INDEX ? op != PRIM_to_i32 : op != PRIM_to_f32 || !is_lone_number)
        return false;
    cast->step = emit_leaf(w, source);
    w->out.steps[cast->step].instruction.type = cast->value->type;
    return true;
}

// Leaves come just before their first reader, which keeps few values live at once.
static int step_of(walk *w, use *at) {
    at = behind_views(at);
    if (at->step < 0) at->step = emit_leaf(w, at);
    return at->step;
}

static int emit_primitive(walk *w, const expr *origin, primitive op, int a, int b) {
    return emit(w, (struct body_step){.instruction = {.code = DO_PRIMITIVE,
                                                      .type = TYPE_I64,
                                                      .op = op,
                                                      .operands = {a, b},
                                                      .operand_count = primitive_arity(op)},
                                      .origin = origin});
}

// The index that a gather starts from, if it has one that the loops can follow.
static const use *affine_start(const use *gather) {
    if (gather->value->kind != EXPR_GATHER || !gather->operands[1]) return NULL;
    const use *start = behind_views(gather->operands[1]);
    return start->value->kind == EXPR_INDEX ? start : NULL;
}

static int emit_gather(walk *w, const use *at) {
    const expr *value = at->value;
    const use *start = affine_start(at);
    int index = step_of(w, at->operands[0]);
    if (at->operands[1] && !start) {
        if (value->operands[0]->type == TYPE_I32)
            index = emit_primitive(w, value, PRIM_to_i64, index, 0);
        index = emit_primitive(w, value, PRIM_add, index, step_of(w, at->operands[1]));
    }
    index_map map = start ? *start->index : everywhere;
    map.offset += value->offset;
    struct body_step step = {
        .instruction = {.type = value->type, .operands = {index}, .operand_count = 1},
        .origin = value};
    set_load(w->f, &step, gathered_source(value), &map);
    step.address.is_number = true;
    return emit(w, step);
}

static instruction_code code_of(const expr *value) {
    switch (value->kind) {
    case EXPR_COUNTER: return DO_LOOP;
    case EXPR_FOLD: return DO_FOLD;
    case EXPR_BLOCK_MAX:
    case EXPR_REDUCE: return DO_REDUCE;
    case EXPR_TOTAL: return DO_TOTAL;
    case EXPR_SCAN: return DO_SCAN;
    case EXPR_PARTIAL_SUMS: return DO_PARTIAL_SUM;
    default: return DO_PRIMITIVE;
    }
}

static void emit_operation(walk *w, use *at) {
    const expr *value = at->value;
    if (is_move(value) || emit_narrowed_leaf(w, at)) return;
    if (value->kind == EXPR_GATHER) {
        at->step = emit_gather(w, at);
        return;
    }
    struct body_step step = {
        .instruction = {.code = code_of(value),
                        .type = value->kind == EXPR_TOTAL ? value->operands[0]->type : value->type,
                        .op =
                            value->kind == EXPR_PRIMITIVE ? (int)value->op : (int)value->reduction,
                        .operand_count = value->kind == EXPR_COUNTER ? 2 : value->operand_count},
        .origin = value};
    for (int i = 0; i < step.instruction.operand_count; i++)
        step.instruction.operands[i] = step_of(w, at->operands[i]);
    if (value->kind == EXPR_BLOCK_MAX) step.map = at->index; // For blocks.c, which removes it.
    if (value->kind == EXPR_PARTIAL_SUMS) {
        step.instruction.storage = temporary_storage(value);
        step.map = &w->out.loops.within_row;
        step.address = address_of(w->f, value, step.map->offset);
    }
    at->step = emit(w, step);
}

// ---- Loops ----

// Uses, each after its operands.
typedef struct use_list {
    use **all;
    size_t count;
} use_list;

// The list was made empty at the end of its room.
static void prepend(use_list *uses, use *first) {
    uses->all--;
    uses->all[0] = first;
    uses->count++;
}

static void emit_scope(walk *w, use_list uses, const expr *counter);

static bool shares_loop(const use *at, const use *fold) {
    return at->value->kind == EXPR_FOLD && at->operands[0] == fold->operands[0] &&
           at->generation == fold->generation;
}

// The uses that a loop computes for its folds. What they read from outside it is emitted first.
static use_list find_body(walk *w, use_list uses, const use *fold) {
    const int depth = counter_depth(fold->operands[0]->value);
    use_list found = {.all = ARENA_NEW(&w->f->walking, use *, uses.count) + uses.count};
    for (size_t i = uses.count; i-- > 0;) {
        use *at = uses.all[i];
        if (at->is_needed) {
            prepend(&found, at);
        } else if (!shares_loop(at, fold)) {
            continue;
        }
        at->is_needed = false;
        for (int j = 0; j < (affine_start(at) ? 1 : pointwise_operands(at->value)); j++) {
            if (counter_depth(at->operands[j]->value->counter) >= depth)
                at->operands[j]->is_needed = true;
            else
                step_of(w, at->operands[j]);
        }
    }
    return found;
}

static void emit_loop(walk *w, use_list uses, const use *fold) {
    use *counter = fold->operands[0];
    const use_list inside = find_body(w, uses, fold);
    emit_operation(w, counter);
    emit_scope(w, inside, counter->value);
    for (size_t i = 0; i < uses.count; i++)
        if (shares_loop(uses.all[i], fold)) emit_operation(w, uses.all[i]);
    emit(w,
         (struct body_step){
             .instruction = {.code = DO_END_LOOP, .operands = {counter->step}, .operand_count = 1},
             .origin = counter->value});
    // A later loop over the same counter computes them again.
    for (size_t i = 0; i < inside.count; i++) inside.all[i]->step = -1;
}

// Emits the uses whose innermost counter is this one, which may be NULL, and the loops inside it.
// Folds of one generation read only earlier generations, so they can share a loop.
static void emit_scope(walk *w, use_list uses, const expr *counter) {
    int last = 0;
    for (size_t i = 0; i < uses.count; i++) last = (int)max_i64(last, uses.all[i]->generation);
    for (int generation = 0; generation <= last; generation++) {
        for (size_t i = 0; i < uses.count; i++) {
            use *at = uses.all[i];
            if (at->generation != generation || at->value->counter != counter || at->step >= 0)
                continue;
            if (at->value->kind == EXPR_FOLD)
                emit_loop(w, uses, at);
            else
                emit_operation(w, at);
        }
    }
}

static void find_generations(use_list uses) {
    for (size_t i = 0; i < uses.count; i++) {
        use *at = uses.all[i];
        for (size_t j = 0; j < COUNT_OF(at->operands) && at->operands[j]; j++)
            at->generation = (int)max_i64(at->generation, at->operands[j]->generation);
        const expr_kind kind = at->value->kind;
        at->generation += kind == EXPR_FOLD || kind == EXPR_REDUCE || kind == EXPR_BLOCK_MAX;
    }
}

// ---- Roots ----

// The selects that may cancel it: one for a failed check, and one for `skip_if`.
enum { GUARDS_OF_AN_UPDATE = 2 };

static struct body_step store_of(walk *w, const root *r) {
    const output *out = r->output;
    struct body_step step = {.instruction = {.code = DO_STORE, .type = r->value->type},
                             .origin = r->value,
                             .map = r->place};
    instruction *store = &step.instruction;
    const expr *const *operands =
        out ? OUTPUT_OPERANDS(out) : (const expr *const[]){r->value, NULL};
    for (; *operands; operands++)
        store->operands[store->operand_count++] = step_of(w, use_at_root(w, r, *operands));
    store->storage = out ? out->storage : temporary_storage(r->value);
    store->updates = out && is_update(w->f, out);
    step.address = out ? (address){IN_ARGUMENT, out->argument,
                                   .offset = r->place->offset * dtypes[out->storage].size,
                                   .is_number = is_sparse(r)}
                       : address_of(w->f, r->value, r->place->offset);
    return step;
}

// Whether the use is a load of the very elements that the root's output would replace with it.
static bool is_old_value(walk *w, const root *r, use *at, int most_choices) {
    at = behind_views(at);
    const expr *value = at->value;
    if (value->kind == EXPR_PRIMITIVE && value->op == PRIM_select && at->operands[0] &&
        most_choices > 0)
        return is_old_value(w, r, at->operands[1], most_choices - 1) &&
               is_old_value(w, r, at->operands[2], most_choices - 1);
    bool is_same = value->kind == EXPR_MEMORY && value->index == r->output->argument &&
                   at->index->offset == r->place->offset;
    for (int axis = 0; axis < w->out.loops.rank; axis++)
        is_same &=
            w->out.loops.size[axis] == 1 || at->index->stride[axis] == r->place->stride[axis];
    return is_same;
}

// An assignment to a slice is a `cat`, whose other pieces would be copied onto themselves.
static bool skip_if_unchanged(walk *w, const root *r) {
    if (!r->output || is_sparse(r) ||
        !is_old_value(w, r, use_at_root(w, r, r->value), GUARDS_OF_AN_UPDATE))
        return false;
    const domain *loops = &w->out.loops;
    int64_t bytes = dtypes[r->output->storage].size;
    for (int axis = 0; axis < loops->rank; axis++)
        if (!r->per_row || !loops->reduced[axis]) bytes *= loops->size[axis];
    w->f->unchanged_bytes[r->output->argument] += bytes;
    return true;
}

// The expanded uses that lead to a root with `is_needed` set.
static use_list needed_uses(walk *w) {
    use_list found = {.all =
                          ARENA_NEW(&w->f->walking, use *, w->expanded_count) + w->expanded_count};
    for (size_t i = 0; i < w->expanded_count; i++) {
        use *at = w->expanded[i];
        if (!at->is_needed) continue;
        at->is_needed = false;
        prepend(&found, at);
        for (size_t j = 0; j < COUNT_OF(at->operands) && at->operands[j]; j++)
            at->operands[j]->is_needed = true;
    }
    return found;
}

static bool has_folds(use_list uses) {
    for (size_t i = 0; i < uses.count; i++)
        if (uses.all[i]->value->kind == EXPR_FOLD) return true;
    return false;
}

void emit_body(walk *w) {
    const root **stored = ARENA_NEW(&w->f->walking, const root *, w->roots->root_count);
    int count = 0;
    for (const root *r = w->roots->first; r; r = r->next) {
        if (skip_if_unchanged(w, r)) continue;
        use_at_root(w, r, r->value)->is_needed = true;
        if (r->output)
            EACH_OUTPUT_OPERAND(r->output, each) use_at_root(w, r, *each)->is_needed = true;
        // A total and partial sums go to memory by instructions of their own.
        if (r->output || (r->value->kind != EXPR_TOTAL && r->value->kind != EXPR_PARTIAL_SUMS))
            stored[count++] = r;
    }
    const use_list uses = needed_uses(w);
    if (has_folds(uses)) find_generations(uses);
    emit_scope(w, uses, NULL);
    // Every load comes before every store, even where a root is a bare load.
    struct body_step *stores = ARENA_NEW(&w->f->walking, struct body_step, count);
    for (int i = 0; i < count; i++) stores[i] = store_of(w, stored[i]);
    for (int i = 0; i < count; i++) emit(w, stores[i]);
}
