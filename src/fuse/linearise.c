// Turns a group's expressions into instructions.
//
// Going from the roots down, it finds each index at which each expression is needed: a use. Views
// only change the index, so they vanish. Going back up, every other use becomes one instruction.
#include "base/numbers.h"
#include "fuse/fusion.h"

// Past these, more is gained by a trip through memory than lost in compile time.
enum { MAX_ARITHMETIC = 1024, MAX_PIECES = 256 };

typedef struct use {
    const expr *value;
    const index_map *index;
    struct use *operands[3];
    struct use *sibling; // Another use of the same expression.
    size_t number;       // In the order they were made.
    int step;            // Its instruction, or -1 until it has one.
} use;

typedef struct lineariser {
    fusion *f;
    const group *roots;
    body out;
    use **all; // In the order they were made.
    use **expanded;
    size_t count, expanded_count, needed_when_full;
    int arithmetic;
    bool may_cut;
    obstacle obstacle;
} lineariser;

static const index_map everywhere = {0};

// A leaf that is not read from memory, but computed from a pointer slot.
static bool is_number(const expr *value) {
    return value->kind == EXPR_INDEX || value->kind == EXPR_ADDRESS;
}

static bool is_computed_here(const lineariser *z, const expr *value) {
    if (value->on_host || value->kind == EXPR_MEMORY || is_number(value)) return false;
    return !is_stored(z->f, value) || z->f->stages[value->id] == z->roots->stage;
}

static use *need(lineariser *z, const expr *value, const index_map *index) {
    if (value->on_host || value->kind == EXPR_TOTAL || value->kind == EXPR_ADDRESS)
        index = &everywhere;
    use **first = &z->f->uses[value->id];
    for (use *known = *first; known; known = known->sibling)
        if (known->index == index || memcmp(known->index, index, sizeof *index) == 0) return known;
    use *made = ARENA_NEW(&z->f->memory, use, 1);
    *made =
        (use){.value = value, .index = index, .sibling = *first, .number = z->count, .step = -1};
    return *first = *ARENA_PUSH(&z->f->memory, z->all, z->count) = made;
}

static index_map *new_map(lineariser *z, int64_t offset) {
    index_map *map = ARENA_NEW(&z->f->memory, index_map, 1);
    map->offset = offset;
    return map;
}

// A root that does not fit the loops leaves its group, or failing that, its anchor's loops.
static void release_root(lineariser *z, const root *r) {
    if (z->roots->root_count > 1)
        set_mark(z->f, &r->marks->alone);
    else if (r->anchor)
        make_temporary(z->f, r->anchor);
    if (!(z->f->must_retry |= z->f->is_void))
        arena_raise(&z->f->memory, WICK_LIMIT, "the views need over %d nested loops",
                    DOMAIN_MAX_AXES);
}

static const root *root_of(const lineariser *z, const expr *value) {
    const root *r = z->roots->first;
    while (r && r->value != value) r = r->next;
    return r;
}

static void give_up_on(lineariser *z, const expr *value) {
    const root *r = root_of(z, value);
    if (r && z->f->expr_marks[value->id].temporary)
        release_root(z, r);
    else
        make_temporary(z->f, value);
}

// A reduction fits if it is wanted once for each row, and reduces as many elements as a row has.
static obstacle map_into_reduction(lineariser *z, const use *at, index_map *out) {
    const domain *loops = &z->out.loops;
    const expr *reduction = at->value;
    const obstacle stuck = {.kind = OBSTACLE_STUCK};
    if (z->roots->of_totals || reduction->length != loops->rows ||
        dims_length(reduction->reduced) != loops->row_length)
        return stuck;
    index_map row = *at->index;
    for (int axis = 0; axis < loops->rank; axis++) {
        if (loops->reduced[axis] && loops->size[axis] > 1 && row.step[axis]) return stuck;
        if (loops->reduced[axis]) row.step[axis] = 0;
    }
    const obstacle found = map_through(loops, &row, reduction->layout, out);
    return found.kind ? found : map_through(loops, &loops->within_row, reduction->reduced, out);
}

// When a kernel is full, what it still needs goes to memory. A hasty attempt then goes on to fill
// the kernels that make those values, each of which computes its value at one index.
static bool has_room_for(lineariser *z, const use *at) {
    const bool is_full = ++z->arithmetic > MAX_ARITHMETIC;
    if (is_full && z->f->is_hasty) z->arithmetic = 0, z->needed_when_full = z->count;
    if (!is_full && at->number >= z->needed_when_full) return true;
    if (!is_stored(z->f, at->value))
        make_temporary(z->f, at->value);
    else if (!z->f->must_retry)
        return true;
    return z->f->is_hasty && at == z->f->uses[at->value->id];
}

static void expand(lineariser *z, use *at) {
    const expr *value = at->value;
    const domain *loops = &z->out.loops;
    if (value->kind == EXPR_TOTAL) {
        at->operands[0] = need(z, value->operands[0], &loops->element);
        return;
    }
    if (value->kind == EXPR_PRIMITIVE) {
        if (!has_room_for(z, at)) return;
        for (int i = 0; i < value->operand_count; i++)
            at->operands[i] = need(z, value->operands[i], at->index);
        return;
    }
    index_map *inner = new_map(z, value->offset);
    int chosen = 0;
    obstacle found = value->kind == EXPR_VIEW ? map_through(loops, at->index, value->layout, inner)
                     : value->kind == EXPR_CAT
                         ? map_through_cat(loops, at->index, value, &chosen, inner)
                         : map_into_reduction(z, at, inner);
    if (found.kind == OBSTACLE_CUT && !z->may_cut && !root_of(z, value))
        found.kind = OBSTACLE_STUCK;
    if (found.kind == OBSTACLE_STUCK)
        give_up_on(z, value);
    else if (found.kind != OBSTACLE_NONE)
        z->obstacle = found;
    else
        at->operands[0] = need(z, value->operands[chosen], inner);
}

static int emit(lineariser *z, struct body_step step) {
    *ARENA_PUSH(&z->f->memory, z->out.steps, z->out.count) = step;
    return (int)z->out.count - 1;
}

static address address_of(const fusion *f, const expr *value, int64_t element) {
    if (value->kind == EXPR_MEMORY)
        return (address){IN_ARGUMENT, value->index,
                         .offset = element * dtypes[value->storage].size};
    if (value->kind == EXPR_TOTAL) return (address){IN_TOTAL, .index = value->index};
    return (address){IN_TEMPORARY,
                     .offset = f->temporary_offsets[value->id] + element * type_size(value->type)};
}

static int emit_leaf(lineariser *z, const use *at) {
    const expr *value = at->value;
    struct body_step step = {.instruction.type = value->type, .origin = value};
    if (value->kind == EXPR_LITERAL) {
        step.instruction.code = DO_LITERAL;
        step.instruction.bits = host_value_bits(value->value, value->type);
    } else if (value->on_host) {
        step.instruction.code = value->per_task ? DO_PARAMETER : DO_COMMON;
    } else if (is_number(value)) {
        step.instruction.code = DO_INDEX;
        if (value->kind == EXPR_ADDRESS) step.address = address_of(z->f, value->operands[0], 0);
        step.address.offset += at->index->offset;
        step.address.is_number = true;
        step.map = at->index;
    } else {
        step.instruction.code = DO_LOAD;
        step.instruction.storage =
            value->kind == EXPR_MEMORY ? value->storage : dtype_of_type(value->type);
        step.address = address_of(z->f, value, at->index->offset);
        step.map = at->index;
    }
    return emit(z, step);
}

static use *behind_views(use *at) {
    while ((at->value->kind == EXPR_VIEW || at->value->kind == EXPR_CAT) && at->operands[0])
        at = at->operands[0];
    return at;
}

// A lone 64-bit number, such as a total, is narrowed as it is loaded. Otherwise it would halve the
// vectors of a whole CPU kernel.
static bool emit_narrowing_load(lineariser *z, use *cast) {
    if (cast->value->kind != EXPR_PRIMITIVE || cast->value->op != PRIM_to_f32) return false;
    const use *source = behind_views(cast->operands[0]);
    const expr *value = source->value;
    if (type_size(value->type) != 8 || value->on_host || is_number(value) ||
        is_computed_here(z, value) ||
        memcmp(source->index->step, everywhere.step, sizeof everywhere.step) != 0)
        return false;
    cast->step = emit_leaf(z, source);
    z->out.steps[cast->step].instruction.type = TYPE_F32;
    return true;
}

// Leaves come just before their first reader, which keeps few values live at once.
static int step_of(lineariser *z, use *at) {
    at = behind_views(at);
    if (at->step < 0) at->step = emit_leaf(z, at);
    return at->step;
}

static void emit_operation(lineariser *z, use *at) {
    const expr *value = at->value;
    if (value->kind == EXPR_VIEW || value->kind == EXPR_CAT || emit_narrowing_load(z, at)) return;
    struct body_step step = {
        .instruction = {.code = DO_PRIMITIVE, .type = value->type, .op = value->op},
        .origin = value};
    if (value->kind != EXPR_PRIMITIVE) {
        step.instruction.code = value->kind == EXPR_TOTAL ? DO_TOTAL : DO_REDUCE;
        step.instruction.type = value->operands[0]->type;
        step.instruction.op = value->reduction;
    }
    step.instruction.operand_count = value->operand_count;
    for (int i = 0; i < value->operand_count; i++)
        step.instruction.operands[i] = step_of(z, at->operands[i]);
    at->step = emit(z, step);
}

static const index_map *root_index(const lineariser *z, const root *r) {
    return r->per_row ? &z->out.loops.row : &z->out.loops.element;
}

static int step_of_root(lineariser *z, const root *r) {
    return step_of(z, need(z, r->value, root_index(z, r)));
}

static void emit_store(lineariser *z, const root *r, const index_map *place) {
    const output *out = r->output;
    struct body_step step = {
        .instruction = {.code = DO_STORE, .type = r->value->type, .operand_count = 1},
        .origin = r->value,
        .map = place};
    step.instruction.operands[0] = step_of_root(z, r);
    step.instruction.storage = out ? out->storage : dtype_of_type(r->value->type);
    step.instruction.updates = out && is_update(z->f, out);
    step.address = out ? (address){IN_ARGUMENT, out->argument,
                                   .offset = place->offset * dtypes[out->storage].size}
                       : address_of(z->f, r->value, place->offset);
    emit(z, step);
}

// Fills `places` with where each root goes in its memory, and returns the highest id to look at.
static int need_roots(lineariser *z, const index_map **places) {
    int highest = -1;
    for (const root *r = z->roots->first; r && !z->obstacle.kind; r = r->next, places++) {
        *places = root_index(z, r);
        need(z, r->value, *places);
        if (r->value->id > highest) highest = r->value->id;
        if (!r->output) continue;
        index_map *place = new_map(z, r->output->offset);
        z->obstacle = map_through(&z->out.loops, *places, &r->output->layout, place);
        if (z->obstacle.kind == OBSTACLE_STUCK) release_root(z, r);
        *places = place;
    }
    return highest;
}

static void attempt(lineariser *z) {
    fusion *f = z->f;
    const index_map **places = ARENA_NEW(&f->memory, const index_map *, z->roots->root_count);
    size_t visited = 0;
    for (int id = need_roots(z, places); visited < z->count && !z->obstacle.kind; id--) {
        for (use *at = f->uses[id]; at && !z->obstacle.kind; at = at->sibling, visited++) {
            if (!is_computed_here(z, at->value)) continue;
            *ARENA_PUSH(&f->memory, z->expanded, z->expanded_count) = at;
            expand(z, at);
        }
    }
    if (!z->obstacle.kind && !f->must_retry) {
        for (size_t i = z->expanded_count; i-- > 0;) emit_operation(z, z->expanded[i]);
        // Every load comes before every store, even where a root is a bare load.
        for (const root *r = z->roots->first; r; r = r->next) step_of_root(z, r);
        for (const root *r = z->roots->first; r; r = r->next, places++)
            if (r->output || r->value->kind != EXPR_TOTAL) emit_store(z, r, *places);
    }
    for (size_t i = 0; i < z->count; i++) f->uses[z->all[i]->value->id] = NULL;
}

body *linearise(fusion *f, const group *roots, size_t *out_count) {
    body *pieces = NULL;
    size_t count = 0;
    ARENA_PUSH(&f->memory, pieces, count)->loops = roots->loops;
    for (size_t done = 0; done < count && !f->must_retry;) {
        // The steps point at the maps of this copy of the domain, so it must stay where it is.
        lineariser *z = ARENA_NEW(&f->memory, lineariser, 1);
        *z = (lineariser){
            .f = f, .roots = roots, .out = pieces[done], .may_cut = count < MAX_PIECES};
        attempt(z);
        const obstacle found = z->obstacle;
        if (found.kind == OBSTACLE_NONE) {
            pieces[done++] = z->out;
        } else if (found.kind == OBSTACLE_SPLIT) {
            domain_split(&pieces[done].loops, found.axis, found.at);
        } else if (found.kind == OBSTACLE_CUT) {
            const domain rest = domain_cut(&pieces[done].loops, found.axis, found.at);
            ARENA_PUSH(&f->memory, pieces, count)->loops = rest;
        }
    }
    *out_count = count;
    return pieces;
}
