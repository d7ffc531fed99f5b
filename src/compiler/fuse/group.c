// Gathers the roots that can share loops.
#include "compiler/fuse/fusion.h"
#include "support/base/numbers.h"

#include <stdlib.h>

enum { GROUP_MAX_ROOTS = 64, MOST_GROUPS_TRIED = 256 };

static bool is_partial_sums(const root *r) {
    return r->anchor && r->anchor->kind == EXPR_PARTIAL_SUMS;
}

static int turn_to_join(const root *r) {
    return !r->anchor ? 2 : is_partial_sums(r);
}

// By stage, and reductions first, so that partial sums and pointwise roots can join them.
static int compare_roots(const void *left, const void *right) {
    const root *a = *(root *const *)left, *b = *(root *const *)right;
    if (a->stage != b->stage) return a->stage < b->stage ? -1 : 1;
    if (turn_to_join(a) != turn_to_join(b)) return turn_to_join(a) - turn_to_join(b);
    return a < b ? -1 : 1;
}

static bool is_alone(const root *r) {
    return r->marks->alone || (is_sparse(r) && !r->output->is_by_blocks) || runs_routine(r);
}

// A fold is fast only with vectors along its own rows. Work that just happens to be as long could
// turn the loops another way.
static bool keeps_to_family(const fusion *f, const root *r) {
    return r->marks->with_family || (!r->anchor && f->states[r->value->id].runs_folds);
}

static bool can_join(const fusion *f, const group *existing, const root *r, const domain *own) {
    const domain *loops = &existing->loops;
    if (existing->root_count == GROUP_MAX_ROOTS || existing->once != r->once) return false;
    if (is_alone(existing->first) || is_alone(r)) return false;
    if ((keeps_to_family(f, r) || keeps_to_family(f, existing->first)) &&
        !are_related(f->families, elements_of(existing->first), elements_of(r)))
        return false;
    if (is_partial_sums(r))
        return !existing->of_totals && loops->rows == own->rows &&
               loops->row_length == own->row_length;
    if (!r->anchor) return r->length == loops->rows * max_i64(loops->row_length, 1);
    return existing->of_totals == (r->anchor->kind == EXPR_TOTAL) && loops->rank == own->rank &&
           memcmp(loops->size, own->size, sizeof own->size) == 0 &&
           memcmp(loops->reduced, own->reduced, sizeof own->reduced) == 0 &&
           memcmp(&loops->element, &own->element, sizeof own->element) == 0;
}

domain loops_of_root(const root *r) {
    return r->anchor ? domain_of_reduction(r->anchor) : domain_of_length(r->length);
}

const dims *order_in_group(fusion *f, const root *first, const root *r) {
    if (r->per_row || r->value->kind == EXPR_PARTIAL_SUMS || r->value->kind == EXPR_TOTAL)
        return NULL;
    return relative_order(&f->memory, f->families, elements_of(r->anchor ? r : first), r->value);
}

static void place_root(fusion *f, root *r) {
    const domain own = loops_of_root(r);
    group *owner = NULL;
    const size_t first = (size_t)max_i64((int64_t)f->group_count - MOST_GROUPS_TRIED, 0);
    for (size_t i = f->group_count; i-- > first && f->groups[i].stage == r->stage;)
        if (can_join(f, &f->groups[i], r, &own)) owner = &f->groups[i];
    if (owner) {
        owner->last->next = r;
    } else {
        owner = ARENA_PUSH(&f->memory, f->groups, f->group_count);
        *owner = (group){.loops = own,
                         .stage = r->stage,
                         .once = r->once,
                         .of_totals = r->anchor && r->anchor->kind == EXPR_TOTAL,
                         .first = r};
    }
    r->order = order_in_group(f, owner->first, r);
    owner->last = r;
    owner->root_count++;
}

bool find_groups(fusion *f) {
    find_roots(f);
    if (must_stop(f)) return false;
    lay_out_temporaries(f);

    root **order = ARENA_NEW(&f->memory, root *, f->root_count);
    for (size_t i = 0; i < f->root_count; i++) order[i] = &f->roots[i];
    qsort(order, f->root_count, sizeof *order, compare_roots);
    for (size_t i = 0; i < f->root_count; i++) place_root(f, order[i]);
    if (!f->must_retry) place_temporaries(f);
    return true;
}
