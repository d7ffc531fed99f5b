// A walk from a group's roots down through its expressions, for one piece of its loops.
//
// walk.c finds each index at which each expression is needed: a use. Views only change the index,
// so they vanish. bounds.c stops it before it grows out of proportion to the graph, and
// emit.c goes back up, where every other use becomes one instruction.
#pragma once

#include "compiler/fuse/fusion.h"

// What lies between a use and the roots. Each count is the most of any path between them.
typedef struct descent {
    int width; // At how many indices the nearest arithmetic is computed.
    int moves; // The views and cats since that arithmetic.
    // A junction is a value that is computed at more indices than its readers, as in a stencil.
    int junctions;
    const expr *junction; // The nearest.
} descent;

typedef struct use {
    const expr *value;
    const index_map *index;
    const index_map *place; // Where a load finds it. That is `index`, unless it has a layout.
    struct use *operands[3];
    struct use *sibling; // Another use of the same expression.
    descent above;
    int generation; // The most folds and reductions on any path from it to memory.
    bool is_needed; // While a search goes back from the roots, or from a loop's folds.
    int step;       // Its instruction, or -1 until it has one.
} use;

// What the walks of all a group's pieces have come to.
typedef struct group_cost {
    int number; // It differs for each group of an attempt.
    size_t pieces;
    size_t arithmetic, distinct_arithmetic;
    bool small_pieces;
    // If one cat has made most of the cuts, this is it: a running majority vote, with its lead.
    const expr *main_cat;
    size_t main_cats_lead;
} group_cost;

typedef struct walk {
    fusion *f;
    const group *roots;
    group_cost *cost;
    body out;

    use **all;      // In the order they were made.
    use **expanded; // Readers first.
    int *waiting;   // A heap of the ids of expressions whose uses are yet to be expanded.
    size_t count, expanded_count, waiting_count;
    int moves, arithmetic;

    obstacle obstacle;       // A change to the loops that would let it go on.
    const expr *cutting_cat; // If that is a cut.
    bool is_blocked;         // It met something that needs a mark, so it makes no instructions.
} walk;

static inline bool is_move(const expr *value) {
    return value->kind == EXPR_VIEW || value->kind == EXPR_CAT;
}

// walk.c
void walk_down(walk *w);
// Leaves the fusion's `uses` as it found them.
void walk_end(walk *w);
// `value` is the root's own, or the index or mask of its store.
use *use_at_root(walk *w, const root *r, const expr *value);
bool is_computed_here(const walk *w, const expr *value);
const root *root_of(const group *roots, const expr *value);
// Makes the value a temporary, which blocks the walk. Gives false, for an `admit` function to
// return.
bool stop_at(walk *w, const expr *value, temporary_reason reason);

// emit.c: makes the walk's `out`.
void emit_body(walk *w);

// bounds.c. These may set marks.
// Whether to expand the uses of one expression, which are `first` and its siblings.
bool admit_uses(walk *w, use *first);
bool admit_cut(walk *w, const use *cat);
// After each walk: whether the pieces repeat so much work that the group must be made another way.
bool relieve_crowding(const walk *w);
// After a group's last walk. Its new temporaries are the fusion's `fresh` from `first_fresh` on.
void pass_on_small_pieces(fusion *f, const group_cost *of, size_t first_fresh);
