// Where fusion must stop, so that the time to plan and the size of a plan follow the graph's.
//
// Fusing computes a value again at each index that it is read at, in each piece of the loops, and
// in each group that reads it. Each of those has a bound, past which the value is stored.
#include "compiler/fuse/walk.h"
#include "support/base/numbers.h"

// Of one piece. Past these, more is gained by a trip through memory than lost in compile time.
enum { MAX_ARITHMETIC = 1024, MAX_MOVES = 64, SMALL_PIECE_ARITHMETIC = 32, SMALL_PIECE_MOVES = 16 };
// Of a group's pieces together.
enum { FEW_PIECES = 4, MAX_PIECES = 256, MAX_REPEATED_ARITHMETIC = 2048, MOVES_AS_ARITHMETIC = 4 };
// For a value that a stencil reads: the indices it is computed at, and the pieces of the loops.
enum { MAX_INDICES = 8, MAX_STENCIL_PIECES = 32 };
// Once so many groups have computed a chain of values, one in every CHECKPOINT_SPACING is stored.
enum { MOST_GROUPS_REPEATED = 8, MOST_LOOKAHEADS_REPEATED = 3, CHECKPOINT_SPACING = 32 };

// A move makes no instruction, but takes time to plan.
static int work_of(const walk *w) {
    return w->arithmetic + w->moves / MOVES_AS_ARITHMETIC;
}

// A root that finds the kernel full gets one of its own.
static bool evict(walk *w, const expr *value) {
    for (const root *r = w->roots->first; r; r = r->next)
        if (r->value == value) set_mark(w->f, &r->marks->alone);
    w->is_blocked = true;
    return false;
}

// Gives how many other groups have computed the value.
static int count_group(walk *w, const expr *value) {
    expr_state *state = &w->f->states[value->id];
    if (state->last_group != w->cost->number) {
        state->last_group = w->cost->number;
        state->groups++;
        w->cost->distinct_arithmetic += is_pointwise(value);
    }
    return state->groups - 1;
}

// Cuts a long chain of views by storing one. That is never a broadcast, which is larger than its
// source, nor a view of what is in memory already.
static bool admit_move(walk *w, const use *first) {
    const expr *value = first->value, *source = value->operands[0];
    if (value->kind == EXPR_VIEW &&
        (value->length > source->length || !is_computed_here(w, source)))
        return true;
    const int most = w->cost->small_pieces ? SMALL_PIECE_MOVES : MAX_MOVES;
    for (const use *at = first; at; at = at->sibling)
        if (at->above.moves > most && !is_stored(w->f, value))
            return stop_at(w, value, STORED_MANY_VIEWS);
    return true;
}

// The links to store are chosen by their depth, not by where a walk began. Otherwise each new
// temporary's own group would store the link before it.
static bool is_checkpoint(const walk *w, const expr *value, int other_groups) {
    return other_groups >= MOST_GROUPS_REPEATED &&
           w->f->states[value->id].depth % CHECKPOINT_SPACING == 0;
}

// Pooling also reads a value at several indices, but each element only once, so it is no junction.
static bool is_junction(const walk *w, const expr *value, int count, int readers_width) {
    const domain *loops = &w->roots->loops;
    const int64_t points = loops->rows * max_i64(loops->row_length, 1);
    return count > readers_width && (double)count * (double)points > 1.5 * (double)value->length;
}

static bool moves_along_row(const domain *loops, const index_map *index) {
    for (int axis = 0; axis < loops->rank; axis++)
        if (loops->reduced[axis] && index->stride[axis] != 0) return true;
    return false;
}

// A scatter combines a fold for each level of blocks. One temporary then serves for them all.
static bool is_made_of_folds(const walk *w, const expr *value) {
    for (; value->kind == EXPR_PRIMITIVE && value->operand_count == 2; value = value->operands[1]) {
        const expr *first = value->operands[0];
        if (first->kind != EXPR_FOLD || is_stored(w->f, first)) return false;
    }
    return value->kind == EXPR_FOLD && !is_stored(w->f, value);
}

// A loop costs too much to run again in another group, or for each of many readers.
static bool is_repeated_fold(const walk *w, const use *first, int other_groups) {
    if (!is_made_of_folds(w, first->value)) return false;
    const domain *loops = &w->out.loops;
    double runs = 0;
    for (const use *at = first; at; at = at->sibling) {
        double points = 1;
        for (int axis = 0; axis < loops->rank; axis++)
            if (!loops->reduced[axis] || moves_along_row(loops, at->index))
                points *= (double)loops->size[axis];
        runs += points;
    }
    return other_groups > 0 || runs > 1.5 * (double)first->value->length;
}

// These exist only inside their loop, so a bound that they pass stops what the loop reads.
static bool admit_under_counter(walk *w, const use *first) {
    for (const use *at = first; at; at = at->sibling) w->arithmetic++;
    return true;
}

static bool admit_arithmetic(walk *w, use *first, int other_groups) {
    const expr *value = first->value;
    int count = 0, width = 0, junctions = 0;
    for (const use *at = first; at; at = at->sibling) {
        count++;
        width = (int)max_i64(width, at->above.width);
        junctions = (int)max_i64(junctions, at->above.junctions);
    }
    if (!is_stored(w->f, value) && is_repeated_fold(w, first, other_groups))
        return stop_at(w, value, STORED_REPEATED_FOLD);
    const bool joins = !is_stored(w->f, value) && is_junction(w, value, count, width);
    if (joins && junctions > 0 && count > MAX_INDICES) return stop_at(w, value, STORED_STENCIL);
    if (is_checkpoint(w, value, other_groups) && !is_stored(w->f, value))
        return stop_at(w, value, STORED_MANY_GROUPS);
    w->arithmetic += count;
    const bool is_full = w->cost->small_pieces ? work_of(w) > SMALL_PIECE_ARITHMETIC
                                               : w->arithmetic > MAX_ARITHMETIC;
    if (is_full && w->roots->root_count > 1 && root_of(w->roots, value)) return evict(w, value);
    if (is_full && !is_stored(w->f, value)) return stop_at(w, value, STORED_KERNEL_FULL);

    for (use *at = first; at; at = at->sibling) {
        at->above.width = count;
        at->above.junctions += joins;
        if (joins) at->above.junction = value;
    }
    return true;
}

// A look-ahead skips what others have been over, or it cannot place. A later attempt gets there.
static bool is_left_by_lookahead(const walk *w, const expr *value, int other_groups) {
    const root *only = w->roots->first;
    if (!w->roots->is_lookahead || value == only->value) return false;
    return other_groups >= MOST_LOOKAHEADS_REPEATED || (value->reduced && only->lost_anchor);
}

bool admit_uses(walk *w, use *first) {
    const expr *value = first->value;
    const int other_groups = count_group(w, value);
    if (is_left_by_lookahead(w, value, other_groups)) return false;
    if (value->counter) return admit_under_counter(w, first);
    if (is_move(value)) return admit_move(w, first);
    return !is_pointwise(value) || admit_arithmetic(w, first, other_groups);
}

// Each step of a stencil that wraps round cuts the pieces of the later steps again.
bool admit_cut(walk *w, const use *cat) {
    const size_t pieces = w->cost->pieces;
    if (cat->above.junctions >= (pieces < MAX_STENCIL_PIECES ? 2 : 1))
        return stop_at(w, cat->above.junction, STORED_STENCIL);
    // relieve_crowding acts at this many pieces, so this is reached only if that could not help.
    if (pieces > MAX_PIECES && !root_of(w->roots, cat->value))
        return stop_at(w, cat->value, STORED_MANY_PIECES);
    return true;
}

static void count_cut(group_cost *cost, const expr *cat) {
    if (cost->main_cats_lead == 0) cost->main_cat = cat;
    if (cat == cost->main_cat)
        cost->main_cats_lead++;
    else
        cost->main_cats_lead--;
}

static bool is_crowded(const walk *w) {
    group_cost *cost = w->cost;
    if (w->obstacle.kind == OBSTACLE_CUT) {
        count_cut(cost, w->cutting_cat);
        return cost->pieces >= MAX_PIECES && !root_of(w->roots, w->cutting_cat);
    }
    if (w->obstacle.kind != OBSTACLE_NONE) return false;
    // Every piece also has a store for each root, and most often a load.
    cost->arithmetic += work_of(w) + 2 * (w->roots->root_count - 1);
    return cost->pieces > FEW_PIECES &&
           cost->arithmetic > MAX_REPEATED_ARITHMETIC + 2 * cost->distinct_arithmetic;
}

bool relieve_crowding(const walk *w) {
    if (!is_crowded(w)) return false;
    fusion *f = w->f;
    const group_cost *cost = w->cost;
    const expr *cat = cost->main_cat;
    if (2 * cost->main_cats_lead > cost->pieces && !is_stored(w->f, cat) &&
        !root_of(w->roots, cat)) {
        make_temporary(f, cat, STORED_MANY_PIECES);
        return true;
    }
    if (w->roots->root_count > 1) {
        for (const root *r = w->roots->first; r; r = r->next) set_mark(f, &r->marks->alone);
        return true;
    }
    if (cost->small_pieces) return false;
    set_mark(f, &w->roots->first->marks->small_pieces);
    return true;
}

// If the end of a chain needed small pieces, the rest most likely does too. Marking it now saves
// planning each link once with large ones.
void pass_on_small_pieces(fusion *f, const group_cost *of, size_t first_fresh) {
    if (!of->small_pieces || of->pieces <= FEW_PIECES) return;
    for (size_t i = first_fresh; i < f->fresh_count; i++)
        f->expr_marks[f->fresh[i]->id].small_pieces = true;
}
