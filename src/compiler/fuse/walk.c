#include "compiler/fuse/walk.h"

#include "support/base/numbers.h"

const root *root_of(const group *roots, const expr *value) {
    const root *r = roots->first;
    while (r && r->value != value) r = r->next;
    return r;
}

bool is_computed_here(const walk *z, const expr *value) {
    if (value->on_host || value->kind == EXPR_MEMORY || value->kind == EXPR_INDEX) return false;
    if (!is_stored(z->f, value)) return true;
    if (z->roots->is_lookahead) return value == z->roots->first->value;
    return z->f->states[value->id].stage == z->roots->stage && !z->f->states[value->id].is_fresh;
}

static void add_waiting(walk *z, int id) {
    size_t at = z->waiting_count++;
    for (; at > 0 && z->waiting[(at - 1) / 2] < id; at = (at - 1) / 2)
        z->waiting[at] = z->waiting[(at - 1) / 2];
    z->waiting[at] = id;
}

// The highest id, whose readers have therefore all been expanded.
static int take_waiting(walk *z) {
    const int highest = z->waiting[0], moved = z->waiting[--z->waiting_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < z->waiting_count; at = child) {
        child += child + 1 < z->waiting_count && z->waiting[child + 1] > z->waiting[child];
        if (z->waiting[child] < moved) break;
        z->waiting[at] = z->waiting[child];
    }
    z->waiting[at] = moved;
    return highest;
}

static bool same_index(const index_map *a, const index_map *b) {
    return a == b || (a->offset == b->offset && memcmp(a, b, sizeof *a) == 0);
}

static use *find_use(walk *z, const expr *value, const index_map *index) {
    if (value->on_host || value->kind == EXPR_TOTAL) index = &everywhere;
    use **first = &z->f->uses[value->id];
    for (use *known = *first; known; known = known->sibling)
        if (same_index(known->index, index)) return known;
    if (!*first && is_computed_here(z, value)) add_waiting(z, value->id);
    use *made = ARENA_NEW(&z->f->walking, use, 1);
    *made = (use){.value = value, .index = index, .sibling = *first, .step = -1};
    return *first = *ARENA_PUSH(&z->f->walking, z->all, z->count) = made;
}

static use *need(walk *z, const use *reader, const expr *value, const index_map *index) {
    use *found = find_use(z, value, index);
    descent *own = &found->above;
    own->width = (int)max_i64(own->width, reader->above.width);
    if (is_move(reader->value)) own->moves = (int)max_i64(own->moves, reader->above.moves + 1);
    if (reader->above.junctions > own->junctions) {
        own->junctions = reader->above.junctions;
        own->junction = reader->above.junction;
    }
    return found;
}

use *use_of_root(walk *z, const root *r) {
    use *found = find_use(z, r->value, root_index(z, r));
    found->above.width = (int)max_i64(found->above.width, 1);
    return found;
}

static index_map *new_map(walk *z, int64_t offset) {
    index_map *map = ARENA_NEW(&z->f->walking, index_map, 1);
    map->offset = offset;
    return map;
}

void store_and_block(walk *z, const expr *value, temporary_reason reason) {
    make_temporary(z->f, value, reason);
    z->is_blocked = true;
}

// A root that does not fit the loops leaves its group, or failing that, its anchor's loops.
static void release_root(walk *z, const root *r) {
    z->is_blocked = true;
    if (z->roots->root_count > 1)
        set_mark(z->f, &r->marks->alone);
    else if (r->anchor)
        make_temporary(z->f, r->anchor, STORED_OTHER_ROWS);
}

static void give_up_on(walk *z, const expr *value) {
    const root *r = root_of(z->roots, value);
    if (r && z->f->expr_marks[value->id].temporary)
        release_root(z, r);
    else
        store_and_block(z, value,
                        value->kind == EXPR_VIEW  ? STORED_VIEW_MISFITS
                        : value->kind == EXPR_CAT ? STORED_CAT_MISFITS
                                                  : STORED_OTHER_ROWS);
}

// A reduction fits if it is wanted once for each row, and reduces as many elements as a row has.
static obstacle map_into_reduction(walk *z, const use *at, index_map *out) {
    const domain *loops = &z->out.loops;
    const expr *reduction = at->value;
    const obstacle stuck = {.kind = OBSTACLE_STUCK};
    if (z->roots->of_totals || reduction->length != loops->rows ||
        dims_length(reduction->reduced) != loops->row_length)
        return stuck;
    index_map row = *at->index;
    for (int axis = 0; axis < loops->rank; axis++) {
        if (loops->reduced[axis] && loops->size[axis] > 1 && row.stride[axis]) return stuck;
        if (loops->reduced[axis]) row.stride[axis] = 0;
    }
    const obstacle found = map_through(loops, &row, reduction->layout, out);
    return found.kind ? found : map_through(loops, &loops->within_row, reduction->reduced, out);
}

static void expand(walk *z, use *at) {
    const expr *value = at->value;
    const domain *loops = &z->out.loops;
    if (value->kind == EXPR_TOTAL) {
        at->operands[0] = need(z, at, value->operands[0], &loops->element);
        return;
    }
    if (is_pointwise(value)) {
        for (int i = 0; i < pointwise_operands(value); i++)
            at->operands[i] = need(z, at, value->operands[i], at->index);
        return;
    }
    index_map *inner = new_map(z, value->offset);
    z->moves++;
    int chosen = 0;
    const obstacle found =
        value->kind == EXPR_VIEW  ? map_through(loops, at->index, value->layout, inner)
        : value->kind == EXPR_CAT ? map_through_cat(loops, at->index, value, &chosen, inner)
                                  : map_into_reduction(z, at, inner);
    if (found.kind == OBSTACLE_NONE) {
        at->operands[0] = need(z, at, value->operands[chosen], inner);
    } else if (found.kind == OBSTACLE_STUCK) {
        give_up_on(z, value);
    } else if (found.kind == OBSTACLE_SPLIT || admit_cut(z, at)) {
        z->obstacle = found;
        z->cutting_cat = value;
    }
}

static void need_roots(walk *z) {
    const index_map **place = z->places =
        ARENA_NEW(&z->f->walking, const index_map *, z->roots->root_count);
    for (const root *r = z->roots->first; r && !z->obstacle.kind; r = r->next, place++) {
        *place = root_index(z, r);
        use_of_root(z, r);
        if (!r->output) continue;
        index_map *in_output = new_map(z, r->output->offset);
        z->obstacle = map_through(&z->out.loops, *place, &r->output->layout, in_output);
        *place = in_output;
        if (z->obstacle.kind != OBSTACLE_STUCK) continue;
        release_root(z, r);
        if (z->f->collects_marks) z->obstacle.kind = OBSTACLE_NONE;
    }
}

void walk_down(walk *z) {
    z->waiting = z->f->waiting;
    need_roots(z);
    while (z->waiting_count > 0 && !z->obstacle.kind) {
        use *first = z->f->uses[take_waiting(z)];
        if (!admit_uses(z, first)) continue;
        for (use *at = first; at && !z->obstacle.kind && is_computed_here(z, at->value);
             at = at->sibling) {
            *ARENA_PUSH(&z->f->walking, z->expanded, z->expanded_count) = at;
            expand(z, at);
        }
    }
}

void walk_end(walk *z) {
    for (size_t i = 0; i < z->count; i++) z->f->uses[z->all[i]->value->id] = NULL;
    count_visits(z->f, z->count);
    // Only a lone root with no anchor can be stuck with nothing left to mark.
    if (z->is_blocked && !z->f->must_retry)
        arena_raise(&z->f->memory, WICK_LIMIT, "the views need over %d nested loops",
                    DOMAIN_MAX_AXES);
}
