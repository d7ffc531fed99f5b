#include "compiler/fuse/walk.h"

#include "compiler/fuse/products.h"
#include "support/base/numbers.h"

const root *root_of(const group *roots, const expr *value) {
    const root *r = roots->first;
    while (r && r->value != value) r = r->next;
    return r;
}

bool is_computed_here(const walk *w, const expr *value) {
    if (value->on_host || value->kind == EXPR_MEMORY || value->kind == EXPR_INDEX) return false;
    if (!is_stored(w->f, value)) return true;
    if (w->roots->is_lookahead) return value == w->roots->first->value;
    return w->f->states[value->id].stage == w->roots->stage && !w->f->states[value->id].is_fresh;
}

static void add_waiting(walk *w, int id) {
    size_t at = w->waiting_count++;
    for (; at > 0 && w->waiting[(at - 1) / 2] < id; at = (at - 1) / 2)
        w->waiting[at] = w->waiting[(at - 1) / 2];
    w->waiting[at] = id;
}

// The highest id, whose readers have therefore all been expanded.
static int take_waiting(walk *w) {
    const int highest = w->waiting[0], moved = w->waiting[--w->waiting_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < w->waiting_count; at = child) {
        child += child + 1 < w->waiting_count && w->waiting[child + 1] > w->waiting[child];
        if (w->waiting[child] < moved) break;
        w->waiting[at] = w->waiting[child];
    }
    w->waiting[at] = moved;
    return highest;
}

static bool same_index(const index_map *a, const index_map *b) {
    return a == b || (a->offset == b->offset && memcmp(a, b, sizeof *a) == 0);
}

// Each reader of a size has a parameter of its own. Otherwise a call in which two sizes happened to
// be equal would have a program of its own.
static bool is_size(const expr *value) {
    if (value->kind == EXPR_PRIMITIVE && value->op == PRIM_to_i32) value = value->operands[0];
    return value->kind == EXPR_KNOWN;
}

static use *find_use(walk *w, const expr *value, const index_map *index) {
    if (value->on_host || value->kind == EXPR_TOTAL) index = &everywhere;
    use **first = &w->f->uses[value->id];
    for (use *known = is_size(value) ? NULL : *first; known; known = known->sibling)
        if (same_index(known->index, index)) return known;
    if (!*first && is_computed_here(w, value)) add_waiting(w, value->id);
    use *made = ARENA_NEW(&w->f->walking, use, 1);
    *made = (use){.value = value, .index = index, .place = index, .sibling = *first, .step = -1};
    *ARENA_PUSH(&w->f->walking, w->all, w->count) = made;
    *first = made;
    return made;
}

static use *need(walk *w, const use *reader, const expr *value, const index_map *index) {
    use *found = find_use(w, value, index);
    descent *own = &found->above;
    own->width = (int)max_i64(own->width, reader->above.width);
    if (is_move(reader->value)) own->moves = (int)max_i64(own->moves, reader->above.moves + 1);
    if (reader->above.junctions > own->junctions) {
        own->junctions = reader->above.junctions;
        own->junction = reader->above.junction;
    }
    return found;
}

use *use_at_root(walk *w, const root *r, const expr *value) {
    use *found = find_use(w, value, r->index);
    found->above.width = (int)max_i64(found->above.width, 1);
    return found;
}

static index_map *new_map(walk *w, int64_t offset) {
    index_map *map = ARENA_NEW(&w->f->walking, index_map, 1);
    map->offset = offset;
    return map;
}

bool stop_at(walk *w, const expr *value, temporary_reason reason) {
    make_temporary(w->f, value, reason);
    w->is_blocked = true;
    return false;
}

static temporary_reason reason_for_misfit(const expr *value) {
    switch (value->kind) {
    case EXPR_VIEW: return STORED_VIEW_MISFITS;
    case EXPR_CAT: return STORED_CAT_MISFITS;
    case EXPR_SCAN: return STORED_SCAN_MISFITS;
    default: return STORED_OTHER_ROWS;
    }
}

// A root that does not fit the loops leaves its group, or failing that, its anchor's loops.
static void release_root(walk *w, const root *r) {
    w->is_blocked = true;
    if (w->roots->root_count > 1)
        set_mark(w->f, &r->marks->alone);
    else if (r->anchor == r->value && r->value->kind == EXPR_SCAN && !r->output)
        make_temporary(w->f, r->value->operands[0], STORED_SCAN_MISFITS); // That split its axis.
    else if (r->anchor)
        make_temporary(w->f, r->anchor, reason_for_misfit(r->anchor));
}

// Roots that only happen to be of one length may split the loops in ways that do not go together.
// Gives whether there were any to send away.
static bool separate_families(walk *w) {
    const root *first = w->roots->first;
    bool is_mixed = false;
    for (const root *r = first->next; r; r = r->next) {
        if (are_related(w->f->families, elements_of(first), elements_of(r))) continue;
        set_mark(w->f, &r->marks->with_family);
        is_mixed = true;
    }
    w->is_blocked |= is_mixed;
    return is_mixed;
}

// For a view, a cat, a scan or a reduction whose index the loops cannot follow.
static void give_up_on(walk *w, const expr *value) {
    if (value->kind != EXPR_REDUCE && !w->f->collects_marks && separate_families(w)) return;
    // The operands of such a cat, as in the rotation of a normalised head, could not have the
    // reduction's loops to themselves either. Once that is stored, the cat may need no storing.
    const expr *anchor = w->f->states[value->id].anchor;
    if (value->kind == EXPR_CAT && anchor && anchor->kind == EXPR_REDUCE &&
        !is_stored(w->f, anchor) && anchor == w->roots->first->anchor) {
        stop_at(w, anchor, STORED_OTHER_ROWS);
        return;
    }
    const root *r = root_of(w->roots, value);
    const marks *own = &w->f->expr_marks[value->id];
    if (r && own->temporary && (own->is_awaited || !w->f->shares_stages))
        release_root(w, r);
    else
        stop_at(w, value, reason_for_misfit(value));
}

// A reduction fits if it is wanted once for each row, and reduces as many elements as a row has.
static obstacle map_into_reduction(walk *w, const use *at, index_map *out) {
    const domain *loops = &w->out.loops;
    const expr *reduction = at->value;
    const obstacle stuck = {.kind = OBSTACLE_STUCK};
    const bool has_rows = dims_length(reduction->layout) == loops->rows ||
                          repeats_reduction(w->f, w->roots, reduction);
    if (w->roots->of_totals || !has_rows || dims_length(reduction->reduced) != loops->row_length)
        return stuck;
    index_map row = reduction->kind == EXPR_PARTIAL_SUMS ? loops->row : *at->index;
    for (int axis = 0; axis < loops->rank; axis++) {
        if (loops->reduced[axis] && loops->size[axis] > 1 && row.stride[axis]) return stuck;
        if (loops->reduced[axis]) row.stride[axis] = 0;
    }
    const obstacle found = map_through(loops, &row, reduction->layout, out);
    return found.kind ? found : map_through(loops, &loops->within_row, reduction->reduced, out);
}

// Finds which operand of a view, a cat, a scan or a reduction is read, and at what index.
static obstacle map_into(walk *w, const use *at, int *out_operand, index_map *out) {
    const expr *value = at->value;
    const domain *loops = &w->out.loops;
    switch (value->kind) {
    case EXPR_VIEW: return map_through(loops, at->index, value->layout, out);
    case EXPR_CAT: return map_through_cat(loops, at->index, value, out_operand, out);
    case EXPR_SCAN:
        *out = *at->index;
        return w->roots->of_totals ? (obstacle){.kind = OBSTACLE_STUCK}
                                   : map_along_scan(loops, at->index, value);
    default: return map_into_reduction(w, at, out);
    }
}

static void expand(walk *w, use *at) {
    const expr *value = at->value;
    const domain *loops = &w->out.loops;
    if (value->kind == EXPR_TOTAL) {
        at->operands[0] = need(w, at, value->operands[0], &loops->element);
        return;
    }
    if (is_pointwise(value) || value->kind == EXPR_BLOCK_MAX) {
        for (int i = 0; i < pointwise_operands(value); i++)
            at->operands[i] = need(w, at, value->operands[i], at->index);
        return;
    }
    index_map *inner = new_map(w, value->offset);
    w->moves++;
    int chosen = 0;
    const obstacle found = map_into(w, at, &chosen, inner);
    if (found.kind == OBSTACLE_NONE) {
        at->operands[0] = need(w, at, value->operands[chosen], inner);
    } else if (found.kind == OBSTACLE_STUCK) {
        give_up_on(w, value);
    } else if (found.kind != OBSTACLE_CUT || admit_cut(w, at)) {
        w->obstacle = found;
        w->cutting_cat = value;
    }
}

// Gives where `index` leads by the layout, or `index` itself if something is in the way.
static const index_map *map_root(walk *w, const root *r, const index_map *index, const dims *layout,
                                 int64_t offset) {
    index_map *mapped = new_map(w, offset);
    w->obstacle = map_through(&w->out.loops, index, layout, mapped);
    if (w->obstacle.kind == OBSTACLE_NONE) return mapped;
    if (w->obstacle.kind != OBSTACLE_STUCK) return index;
    release_root(w, r);
    if (w->f->collects_marks) w->obstacle.kind = OBSTACLE_NONE;
    return index;
}

// Where an element lies in the value's temporary.
static const index_map *place_in_temporary(walk *w, const expr *value, const index_map *index) {
    const dims *layout = w->f->states[value->id].layout;
    if (!layout) return index;
    index_map *mapped = new_map(w, 0);
    const obstacle found = map_through(&w->out.loops, index, layout, mapped);
    if (found.kind == OBSTACLE_STUCK) {
        set_mark(w->f, &w->f->expr_marks[value->id].in_index_order);
        w->is_blocked = true;
    } else {
        w->obstacle = found;
    }
    return mapped;
}

// This comes last, so that a layout splits only what the views have left whole.
static void find_places(walk *w) {
    for (root *r = w->roots->first; r && !w->obstacle.kind; r = r->next)
        if (!r->output) r->place = place_in_temporary(w, r->value, r->index);
    for (size_t i = 0; i < w->count && !w->obstacle.kind; i++)
        if (!is_computed_here(w, w->all[i]->value))
            w->all[i]->place = place_in_temporary(w, w->all[i]->value, w->all[i]->index);
}

static void need_roots(walk *w) {
    for (root *r = w->roots->first; r && !w->obstacle.kind; r = r->next) {
        r->index = r->per_row ? &w->out.loops.row : &w->out.loops.element;
        if (r->order) r->index = map_root(w, r, r->index, r->order, 0);
        r->place = r->index;
        use_at_root(w, r, r->value);
        if (!r->output || w->obstacle.kind) continue;
        EACH_OUTPUT_OPERAND(r->output, each) use_at_root(w, r, *each);
        r->place = map_root(w, r, r->index, &r->output->layout, r->output->offset);
    }
}

void walk_down(walk *w) {
    need_roots(w);
    while (w->waiting_count > 0 && !w->obstacle.kind) {
        use *first = w->f->uses[take_waiting(w)];
        if (!admit_uses(w, first)) continue;
        for (use *at = first; at && !w->obstacle.kind && is_computed_here(w, at->value);
             at = at->sibling) {
            *ARENA_PUSH(&w->f->walking, w->expanded, w->expanded_count) = at;
            expand(w, at);
        }
    }
    if (!w->is_blocked && !w->roots->is_lookahead) find_places(w);
}

void walk_end(walk *w) {
    for (size_t i = 0; i < w->count; i++) w->f->uses[w->all[i]->value->id] = NULL;
    count_visits(w->f, w->count);
    // Only a lone root with no anchor can be stuck with nothing left to mark.
    if (w->is_blocked && !w->f->must_retry)
        arena_raise(&w->f->memory, WICK_LIMIT, "the views need over %d nested loops",
                    DOMAIN_MAX_AXES);
}
