// Turns a group's expressions into instructions, with a walk for each piece of its loops.
#include "compiler/fuse/siblings.h"
#include "compiler/fuse/walk.h"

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
        } else if (found.kind == OBSTACLE_REVERSE) {
            domain_reverse(&pieces[done].loops, found.axis);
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
    if (!must_stop(f)) join_siblings(f, pieces, *out_count);
    return pieces;
}
