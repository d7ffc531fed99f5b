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
// Below a stencil's step.
enum { MAX_INDICES = 8, MAX_STENCIL_PIECES = 32 };
// A value is worn once so many groups have computed it.
enum { MOST_GROUPS_REPEATED = 8, MOST_LOOKAHEADS_REPEATED = 3, CHECKPOINT_SPACING = 32 };

// A move makes no instruction, but takes time to plan.
static int work_of(const walk *z) {
    return z->arithmetic + z->moves / MOVES_AS_ARITHMETIC;
}

static bool stop_at(walk *z, const expr *value, temporary_reason reason) {
    store_and_block(z, value, reason);
    return false;
}

// A root that finds the kernel full gets one of its own.
static bool evict(walk *z, const expr *value) {
    for (const root *r = z->roots->first; r; r = r->next)
        if (r->value == value) set_mark(z->f, &r->marks->alone);
    z->is_blocked = true;
    return false;
}

// Gives how many other groups have computed the value.
static int count_group(walk *z, const expr *value) {
    expr_state *state = &z->f->states[value->id];
    if (state->last_group != z->cost->number) {
        state->last_group = z->cost->number;
        state->groups++;
        z->cost->distinct_arithmetic += is_pointwise(value);
    }
    return state->groups - 1;
}

// A copy of a broadcast would be larger than its source, and one of memory would gain nothing.
static bool admit_move(walk *z, const use *first) {
    const expr *value = first->value, *source = value->operands[0];
    if (value->kind == EXPR_VIEW &&
        (value->length > source->length || !is_computed_here(z, source)))
        return true;
    const int most = z->cost->small_pieces ? SMALL_PIECE_MOVES : MAX_MOVES;
    for (const use *at = first; at; at = at->sibling)
        if (at->above.moves > most && !is_stored(z->f, value))
            return stop_at(z, value, STORED_MANY_VIEWS);
    return true;
}

// Which links of a worn chain are stored does not depend on where a walk began. Otherwise each new
// temporary's own group would store the link before it.
static bool is_checkpoint(const walk *z, const expr *value, int other_groups) {
    return other_groups >= MOST_GROUPS_REPEATED &&
           z->f->states[value->id].depth % CHECKPOINT_SPACING == 0;
}

// Pooling reads a value at several indices too, but each element once.
static bool is_junction(const walk *z, const expr *value, int count, int readers_width) {
    const domain *loops = &z->roots->loops;
    const int64_t points = loops->rows * max_i64(loops->row_length, 1);
    return count > readers_width && (double)count * (double)points > 1.5 * (double)value->length;
}

static bool admit_arithmetic(walk *z, use *first, int other_groups) {
    const expr *value = first->value;
    int count = 0, width = 0, junctions = 0;
    for (const use *at = first; at; at = at->sibling) {
        count++;
        width = (int)max_i64(width, at->above.width);
        junctions = (int)max_i64(junctions, at->above.junctions);
    }
    const bool joins = !is_stored(z->f, value) && is_junction(z, value, count, width);
    if (joins && junctions > 0 && count > MAX_INDICES) return stop_at(z, value, STORED_STENCIL);
    if (is_checkpoint(z, value, other_groups) && !is_stored(z->f, value))
        return stop_at(z, value, STORED_MANY_GROUPS);
    z->arithmetic += count;
    const bool is_full = z->cost->small_pieces ? work_of(z) > SMALL_PIECE_ARITHMETIC
                                               : z->arithmetic > MAX_ARITHMETIC;
    if (is_full && z->roots->root_count > 1 && root_of(z->roots, value)) return evict(z, value);
    if (is_full && !is_stored(z->f, value)) return stop_at(z, value, STORED_KERNEL_FULL);

    for (use *at = first; at; at = at->sibling) {
        at->above.width = count;
        at->above.junctions += joins;
        if (joins) at->above.junction = value;
    }
    return true;
}

// What a scout passes over is found by a later attempt.
static bool is_left_by_lookahead(const walk *z, const expr *value, int other_groups) {
    const root *only = z->roots->first;
    if (!z->roots->is_lookahead || value == only->value) return false;
    return other_groups >= MOST_LOOKAHEADS_REPEATED ||
           (value->kind == EXPR_REDUCE && only->lost_anchor);
}

bool admit_uses(walk *z, use *first) {
    const expr *value = first->value;
    const int other_groups = count_group(z, value);
    if (is_left_by_lookahead(z, value, other_groups)) return false;
    if (is_move(value)) return admit_move(z, first);
    return !is_pointwise(value) || admit_arithmetic(z, first, other_groups);
}

// Each step of a stencil that wraps round cuts the pieces of the later steps again.
bool admit_cut(walk *z, const use *cat) {
    const size_t pieces = z->cost->pieces;
    if (cat->above.junctions >= (pieces < MAX_STENCIL_PIECES ? 2 : 1))
        return stop_at(z, cat->above.junction, STORED_STENCIL);
    // Crowding is relieved first, so this is a last resort.
    if (pieces > MAX_PIECES && !root_of(z->roots, cat->value))
        return stop_at(z, cat->value, STORED_MANY_PIECES);
    return true;
}

static void count_cut(group_cost *cost, const expr *cat) {
    if (cost->main_cats_lead == 0) cost->main_cat = cat;
    if (cat == cost->main_cat)
        cost->main_cats_lead++;
    else
        cost->main_cats_lead--;
}

static bool is_crowded(const walk *z) {
    group_cost *cost = z->cost;
    if (z->obstacle.kind == OBSTACLE_CUT) {
        count_cut(cost, z->cutting_cat);
        return cost->pieces >= MAX_PIECES && !root_of(z->roots, z->cutting_cat);
    }
    if (z->obstacle.kind != OBSTACLE_NONE) return false;
    // Every piece also has a store for each root, and most often a load.
    cost->arithmetic += work_of(z) + 2 * (z->roots->root_count - 1);
    return cost->pieces > FEW_PIECES &&
           cost->arithmetic > MAX_REPEATED_ARITHMETIC + 2 * cost->distinct_arithmetic;
}

bool relieve_crowding(const walk *z) {
    if (!is_crowded(z)) return false;
    fusion *f = z->f;
    const group_cost *cost = z->cost;
    const expr *cat = cost->main_cat;
    if (2 * cost->main_cats_lead > cost->pieces && !is_stored(z->f, cat) &&
        !root_of(z->roots, cat)) {
        make_temporary(f, cat, STORED_MANY_PIECES);
        return true;
    }
    if (z->roots->root_count > 1) {
        for (const root *r = z->roots->first; r; r = r->next) set_mark(f, &r->marks->alone);
        return true;
    }
    if (cost->small_pieces) return false;
    set_mark(f, &z->roots->first->marks->small_pieces);
    return true;
}

// The rest of a chain is likely to be as crowded as its end, and would cost as much to find out.
void pass_on_small_pieces(fusion *f, const group_cost *of, size_t first_fresh) {
    if (!of->small_pieces || of->pieces <= FEW_PIECES) return;
    for (size_t i = first_fresh; i < f->fresh_count; i++)
        f->expr_marks[f->fresh[i]->id].small_pieces = true;
}
