// Turns a group's expressions into instructions, with a walk for each piece of its loops.
#include "compiler/fuse/walk.h"

#include <string.h>

static int emit(walk *w, struct body_step step) {
    if (step.map) step.map = arena_copy(&w->f->scratch, step.map, 1, sizeof *step.map);
    *ARENA_PUSH(&w->f->scratch, w->out.steps, w->out.count) = step;
    return (int)w->out.count - 1;
}

static address address_of(const fusion *f, const expr *value, int64_t element) {
    if (value->kind == EXPR_MEMORY)
        return (address){IN_ARGUMENT, value->index,
                         .offset = element * dtypes[value->storage].size};
    if (value->kind == EXPR_TOTAL) return (address){IN_TOTAL, .index = value->index};
    return (address){IN_TEMPORARY, value->id,
                     .offset =
                         f->states[value->id].temporary_offset + element * type_size(value->type)};
}

// Makes the step a load of `source`, which is an argument's memory or has been stored.
static void set_load(const fusion *f, struct body_step *step, const expr *source,
                     const index_map *map) {
    step->instruction.code = DO_LOAD;
    step->instruction.storage =
        source->kind == EXPR_MEMORY ? source->storage : dtype_of_type(source->type);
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
        set_load(w->f, &step, value, at->index);
    }
    return emit(w, step);
}

static use *behind_views(use *at) {
    while (is_move(at->value) && at->operands[0]) at = at->operands[0];
    return at;
}

// A lone 64-bit number, such as a total, is narrowed as it is loaded. Otherwise it would halve the
// vectors of a whole CPU kernel.
static bool emit_narrowing_load(walk *w, use *cast) {
    if (cast->value->kind != EXPR_PRIMITIVE || cast->value->op != PRIM_to_f32) return false;
    const use *source = behind_views(cast->operands[0]);
    const expr *value = source->value;
    if (type_size(value->type) != 8 || value->on_host || value->kind == EXPR_INDEX ||
        is_computed_here(w, value) ||
        memcmp(source->index->stride, everywhere.stride, sizeof everywhere.stride) != 0)
        return false;
    cast->step = emit_leaf(w, source);
    w->out.steps[cast->step].instruction.type = TYPE_F32;
    return true;
}

// Leaves come just before their first reader, which keeps few values live at once.
static int step_of(walk *w, use *at) {
    at = behind_views(at);
    if (at->step < 0) at->step = emit_leaf(w, at);
    return at->step;
}

static void emit_operation(walk *w, use *at) {
    const expr *value = at->value;
    if (is_move(value) || emit_narrowing_load(w, at)) return;
    struct body_step step = {
        .instruction = {.code = DO_PRIMITIVE, .type = value->type, .op = value->op},
        .origin = value};
    if (value->kind == EXPR_GATHER) {
        set_load(w->f, &step, value->operands[1], &everywhere);
        step.address.is_number = true;
    } else if (value->kind != EXPR_PRIMITIVE) {
        step.instruction.code = value->kind == EXPR_TOTAL ? DO_TOTAL : DO_REDUCE;
        step.instruction.type = value->operands[0]->type;
        step.instruction.op = value->reduction;
    }
    step.instruction.operand_count = pointwise_operands(value);
    for (int i = 0; i < step.instruction.operand_count; i++)
        step.instruction.operands[i] = step_of(w, at->operands[i]);
    at->step = emit(w, step);
}

static void emit_store(walk *w, const root *r) {
    const output *out = r->output;
    struct body_step step = {
        .instruction = {.code = DO_STORE, .type = r->value->type, .operand_count = 1},
        .origin = r->value,
        .map = r->place};
    step.instruction.operands[0] = step_of(w, use_of_root(w, r));
    step.instruction.storage = out ? out->storage : dtype_of_type(r->value->type);
    step.instruction.updates = out && is_update(w->f, out);
    step.address = out ? (address){IN_ARGUMENT, out->argument,
                                   .offset = r->place->offset * dtypes[out->storage].size}
                       : address_of(w->f, r->value, r->place->offset);
    emit(w, step);
}

static void emit_body(walk *w) {
    for (size_t i = w->expanded_count; i-- > 0;) emit_operation(w, w->expanded[i]);
    // Every load comes before every store, even where a root is a bare load.
    for (const root *r = w->roots->first; r; r = r->next) step_of(w, use_of_root(w, r));
    for (const root *r = w->roots->first; r; r = r->next)
        if (r->output || r->value->kind != EXPR_TOTAL) emit_store(w, r);
}

static void walk_piece(void *context) {
    walk *w = context;
    walk_down(w);
    if (!w->obstacle.kind && !w->is_blocked && !w->roots->is_lookahead) emit_body(w);
    walk_end(w);
}

// Gives NULL if the pieces would repeat too much work. A mark has then been set to prevent that.
static body *cut_into_pieces(fusion *f, const group *roots, group_cost *cost) {
    body *pieces = NULL;
    ARENA_PUSH(&f->scratch, pieces, cost->pieces)->loops = roots->loops;
    for (size_t done = 0; done < cost->pieces && !must_stop(f);) {
        walk w = {.f = f, .roots = roots, .cost = cost, .waiting = f->waiting, .out = pieces[done]};
        arena_check(&f->scratch, arena_try(&f->walking, walk_piece, &w));
        arena_recycle(&f->walking, MOST_KEPT_SCRATCH);
        const obstacle found = w.obstacle;
        if (!must_stop(f) && relieve_crowding(&w)) return NULL;
        if (found.kind == OBSTACLE_NONE) {
            pieces[done++] = w.out;
        } else if (found.kind == OBSTACLE_SPLIT) {
            domain_split(&pieces[done].loops, found.axis, found.at);
        } else if (found.kind == OBSTACLE_CUT) {
            const domain rest = domain_cut(&pieces[done].loops, found.axis, found.at);
            ARENA_PUSH(&f->scratch, pieces, cost->pieces)->loops = rest;
        }
    }
    return pieces;
}

static bool wants_small_pieces(const group *roots) {
    for (const root *r = roots->first; r; r = r->next)
        if (r->marks->small_pieces) return true;
    return false;
}

body *linearise(fusion *f, const group *roots, size_t *out_count) {
    const size_t first_fresh = f->fresh_count;
    group_cost cost;
    body *pieces;
    // An attempt that collects marks tries a lone root again at once, to look ahead from there.
    do {
        cost =
            (group_cost){.number = ++f->groups_walked, .small_pieces = wants_small_pieces(roots)};
        pieces = cut_into_pieces(f, roots, &cost);
    } while (!pieces && f->collects_marks && roots->root_count == 1);
    pass_on_small_pieces(f, &cost, first_fresh);
    *out_count = pieces ? cost.pieces : 0;
    return pieces;
}
