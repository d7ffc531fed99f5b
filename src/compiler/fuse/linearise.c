// Turns a group's expressions into instructions, with a walk for each piece of its loops.
#include "compiler/fuse/walk.h"

#include <string.h>

static int emit(walk *z, struct body_step step) {
    if (step.map) step.map = arena_copy(&z->f->scratch, step.map, 1, sizeof *step.map);
    *ARENA_PUSH(&z->f->scratch, z->out.steps, z->out.count) = step;
    return (int)z->out.count - 1;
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

static int emit_leaf(walk *z, const use *at) {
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
        set_load(z->f, &step, value, at->index);
    }
    return emit(z, step);
}

static use *behind_views(use *at) {
    while (is_move(at->value) && at->operands[0]) at = at->operands[0];
    return at;
}

// A lone 64-bit number, such as a total, is narrowed as it is loaded. Otherwise it would halve the
// vectors of a whole CPU kernel.
static bool emit_narrowing_load(walk *z, use *cast) {
    if (cast->value->kind != EXPR_PRIMITIVE || cast->value->op != PRIM_to_f32) return false;
    const use *source = behind_views(cast->operands[0]);
    const expr *value = source->value;
    if (type_size(value->type) != 8 || value->on_host || value->kind == EXPR_INDEX ||
        is_computed_here(z, value) ||
        memcmp(source->index->stride, everywhere.stride, sizeof everywhere.stride) != 0)
        return false;
    cast->step = emit_leaf(z, source);
    z->out.steps[cast->step].instruction.type = TYPE_F32;
    return true;
}

// Leaves come just before their first reader, which keeps few values live at once.
static int step_of(walk *z, use *at) {
    at = behind_views(at);
    if (at->step < 0) at->step = emit_leaf(z, at);
    return at->step;
}

static void emit_operation(walk *z, use *at) {
    const expr *value = at->value;
    if (is_move(value) || emit_narrowing_load(z, at)) return;
    struct body_step step = {
        .instruction = {.code = DO_PRIMITIVE, .type = value->type, .op = value->op},
        .origin = value};
    if (value->kind == EXPR_GATHER) {
        set_load(z->f, &step, value->operands[1], &everywhere);
        step.address.is_number = true;
    } else if (value->kind != EXPR_PRIMITIVE) {
        step.instruction.code = value->kind == EXPR_TOTAL ? DO_TOTAL : DO_REDUCE;
        step.instruction.type = value->operands[0]->type;
        step.instruction.op = value->reduction;
    }
    step.instruction.operand_count = pointwise_operands(value);
    for (int i = 0; i < step.instruction.operand_count; i++)
        step.instruction.operands[i] = step_of(z, at->operands[i]);
    at->step = emit(z, step);
}

static int step_of_root(walk *z, const root *r) {
    return step_of(z, use_of_root(z, r));
}

static void emit_store(walk *z, const root *r, const index_map *place) {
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

static void emit_body(walk *z) {
    for (size_t i = z->expanded_count; i-- > 0;) emit_operation(z, z->expanded[i]);
    // Every load comes before every store, even where a root is a bare load.
    for (const root *r = z->roots->first; r; r = r->next) step_of_root(z, r);
    const index_map **place = z->places;
    for (const root *r = z->roots->first; r; r = r->next, place++)
        if (r->output || r->value->kind != EXPR_TOTAL) emit_store(z, r, *place);
}

static void walk_piece(void *context) {
    walk *z = context;
    walk_down(z);
    if (!z->obstacle.kind && !z->is_blocked && !z->roots->is_lookahead) emit_body(z);
    walk_end(z);
}

// Gives NULL if the pieces proved too crowded, and a mark has been set to help that.
static body *cut_into_pieces(fusion *f, const group *roots, group_cost *cost) {
    body *pieces = NULL;
    ARENA_PUSH(&f->scratch, pieces, cost->pieces)->loops = roots->loops;
    for (size_t done = 0; done < cost->pieces && !must_stop(f);) {
        walk z = {.f = f, .roots = roots, .cost = cost, .out = pieces[done]};
        arena_check(&f->scratch, arena_try(&f->walking, walk_piece, &z));
        arena_recycle(&f->walking, MOST_KEPT_SCRATCH);
        const obstacle found = z.obstacle;
        if (!must_stop(f) && relieve_crowding(&z)) return NULL;
        if (found.kind == OBSTACLE_NONE) {
            pieces[done++] = z.out;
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
    // A hasty attempt tries a lone root again at once, so that its scouts can go on from there.
    do {
        cost =
            (group_cost){.number = ++f->groups_walked, .small_pieces = wants_small_pieces(roots)};
        pieces = cut_into_pieces(f, roots, &cost);
    } while (!pieces && f->collects_marks && roots->root_count == 1);
    pass_on_small_pieces(f, &cost, first_fresh);
    *out_count = pieces ? cost.pieces : 0;
    return pieces;
}
