// Orders the loops of a window, so that a GPU's threads work out few indices.
//
// Images whose channels come first have an index for each element along a row, and the same indices
// in every plane. Where threads lie side by side along the row, each is best given the same place
// in several planes. It then works its indices out once, and neighbours still reach neighbouring
// memory.
//
// In either layout, what follows from the column is the same in every row. So threads march down
// the rows, which become the inner side, as if they were reduced.
#include "compiler/fuse/fusion.h"
#include "support/base/numbers.h"

enum { SMALLEST_PLANE = 32 }; // So that threads which run together stay within one.
// In points: a row's threads must fill a few sectors, and all the rows side by side a block.
enum { SHORTEST_MARCHING_ROW = 32, FEWEST_MARCHING_COLUMNS = 1024, FEWEST_MARCHING_ROWS = 4 };
enum { MOST_LOADS_BY_LANE = 4, BYTES_OF_PLANES = 16 };

// A bit for each of the axes that some load's index, or some loop's bounds, change along.
static uint32_t axes_of_indices(arena *memory, const body *code, const axis_order *order) {
    uint32_t *changes_along = ARENA_NEW(memory, uint32_t, code->count), found = 0;
    for (size_t i = 0; i < code->count; i++) {
        const instruction *step = &code->steps[i].instruction;
        for (int j = 0; j < step->operand_count; j++)
            changes_along[i] |= changes_along[step->operands[j]];
        for (int axis = 0; axis < order->rank && code->steps[i].map; axis++)
            if (ordered_stride(order, code->steps[i].map, axis)) changes_along[i] |= 1U << axis;
        if (step->code == DO_LOOP) found |= changes_along[i];
        if (is_indexed(step)) found |= changes_along[index_operand(step)];
    }
    return found;
}

static int innermost_axis_of_planes(const axis_order *order, uint32_t taken, int64_t planes) {
    int64_t inside = 1;
    for (int axis = order->rank - 2; axis >= 0; axis--) {
        inside *= order->axes[axis + 1].size;
        if (inside >= SMALLEST_PLANE && !(taken >> axis & 1) &&
            order->axes[axis].size % planes == 0)
            return axis;
    }
    return -1;
}

static bool run_across_planes(int64_t most, uint32_t taken, axis_order *order) {
    if (!(taken >> (order->rank - 1) & 1) || order->rank == PROGRAM_MAX_AXES) return false;
    for (int64_t planes = most; planes > 1; planes /= 2) {
        const int axis = innermost_axis_of_planes(order, taken, planes);
        if (axis < 0) continue;
        struct ordered_axis *rest = &order->axes[axis];
        order->axes[order->rank++] = (struct ordered_axis){planes, rest->source, rest->scale};
        rest->size /= planes;
        rest->scale *= planes;
        order->outer_rank = order->rank;
        return true;
    }
    return false;
}

// Whether it has no loops, and all its indices are of loads and follow from coordinates alone.
static bool has_only_computed_indices(arena *memory, const body *code) {
    bool *needs_load = ARENA_NEW(memory, bool, code->count);
    for (size_t i = 0; i < code->count; i++) {
        const instruction *step = &code->steps[i].instruction;
        if (step->code == DO_LOOP) return false;
        if (is_indexed(step) && (step->code == DO_STORE || needs_load[index_operand(step)]))
            return false;
        needs_load[i] = step->code == DO_LOAD;
        for (int j = 0; j < step->operand_count; j++)
            needs_load[i] |= needs_load[step->operands[j]];
    }
    return true;
}

// The outermost axis that indices change along, if it is worth marching down. Otherwise -1.
static int axis_of_rows(const axis_order *order, uint32_t taken) {
    const int axis = __builtin_ctz(taken);
    int64_t inside = 1, outside = 1;
    for (int other = 0; other < order->rank; other++)
        if (other != axis) *(other > axis ? &inside : &outside) *= order->axes[other].size;
    const bool is_worth_it = order->axes[axis].size >= FEWEST_MARCHING_ROWS &&
                             inside >= SHORTEST_MARCHING_ROW &&
                             inside * outside >= FEWEST_MARCHING_COLUMNS;
    return is_worth_it ? axis : -1;
}

// How the first of a body's sources is read.
typedef struct reading {
    int taps, element_bytes;
    int all_taps;  // With those of the other sources.
    double growth; // The points of the loops, for each element of the source.
} reading;

static reading reading_of(const fusion *f, const body *code, const axis_order *order) {
    const expr *source = NULL;
    reading found = {.element_bytes = 1, .growth = 1};
    for (const struct body_step *step = code->steps; step < code->steps + code->count; step++) {
        if (!is_indexed(&step->instruction)) continue;
        if (!source) {
            source = gathered_source(step->origin);
            found.element_bytes = dtypes[step->instruction.storage].size;
        }
        found.all_taps++;
        found.taps += gathered_source(step->origin) == source;
    }
    for (int axis = 0; axis < order->rank; axis++) found.growth *= (double)order->axes[axis].size;
    if (source) found.growth /= (double)length_of_source(f, source);
    return found;
}

// A march scatters its accesses over more of memory, so it pays only where windows share rows. Two
// taps on each axis, for no more points than the source has, are a padding's, which do not. And
// windows along one axis that take long steps have too little to share.
static bool shares_rows(reading read, uint32_t taken) {
    const int axes = __builtin_popcount(taken);
    const bool is_padding = read.taps <= 1 << axes && read.growth <= 1;
    return read.taps * read.growth >= 1.5 && !is_padding && (axes > 1 || read.growth > 0.4);
}

bool order_windows(fusion *f, const body *code, axis_order *order) {
    const target_description *on = f->call->target;
    const uint32_t taken = axes_of_indices(&f->scratch, code, order);
    if (taken == 0) return false;
    if (!on->runs_down_columns || !has_only_computed_indices(&f->scratch, code))
        return run_across_planes(on->planes_of_a_vector, taken, order);
    const reading read = reading_of(f, code, order);
    const int rows = shares_rows(read, taken) ? axis_of_rows(order, taken) : -1;
    if (rows < 0) return run_across_planes(on->planes_of_a_vector, taken, order);
    // Where the stores outnumber the loads, they had better be whole vectors.
    const bool keeps_vectors = read.growth >= 2 && read.all_taps <= MOST_LOADS_BY_LANE &&
                               order->axes[order->rank - 1].size % 4 == 0;
    const int64_t planes = min_i64(on->planes_of_a_vector, BYTES_OF_PLANES / read.element_bytes);
    if (!keeps_vectors) run_across_planes(planes, taken, order);
    run_down_axis(order, rows);
    return true;
}
