// Orders a body's loops to follow memory, and merges those that act as one.
#include "compiler/fuse/products.h"
#include "support/base/numbers.h"

enum { SHORTEST_COLUMN = 32 };

typedef struct axis_votes {
    double fastest[DOMAIN_MAX_AXES];       // Bytes whose smallest stride is on this axis.
    int64_t least_stride[DOMAIN_MAX_AXES]; // Among the large accesses.
    double large;                          // The bytes from which an access counts as large.
} axis_votes;

// Its index may be new at every point of the axes on which it seems to stand still.
static bool gathers_rows(const domain *loops, const struct body_step *step) {
    bool is_contiguous = false;
    for (int axis = 0; axis < loops->rank; axis++)
        is_contiguous |= step->map->stride[axis] == 1 && loops->size[axis] > 1;
    return is_contiguous && is_indexed(&step->instruction);
}

static double footprint(const domain *loops, const struct body_step *step) {
    if (!is_access(&step->instruction)) return 0;
    double bytes = dtypes[step->instruction.storage].size;
    // A reduction has no large store to choose its axis, so the indices would outvote their rows.
    const bool is_everywhere = loops->row_length > 0 && gathers_rows(loops, step);
    for (int axis = 0; axis < loops->rank; axis++)
        if (step->map->stride[axis] || is_everywhere) bytes *= (double)loops->size[axis];
    return bytes;
}

static axis_votes count_votes(const body *code, const target_description *on) {
    const domain *loops = &code->loops;
    axis_votes votes = {0};
    for (int axis = 0; axis < loops->rank; axis++) votes.least_stride[axis] = INT64_MAX;
    for (size_t i = 0; i < code->count; i++) {
        const double bytes = footprint(loops, &code->steps[i]);
        if (bytes > 8 * votes.large) votes.large = bytes / 8;
    }
    for (const struct body_step *step = code->steps; step < code->steps + code->count; step++) {
        const double bytes = footprint(loops, step);
        int fastest = -1;
        for (int axis = 0; axis < loops->rank && bytes > 0; axis++) {
            const int64_t stride = abs_i64(step->map->stride[axis]);
            if (stride == 0 || loops->size[axis] == 1) continue;
            if (fastest < 0 || stride < abs_i64(step->map->stride[fastest])) fastest = axis;
            if (bytes >= votes.large)
                votes.least_stride[axis] = min_i64(votes.least_stride[axis], stride);
        }
        if (fastest < 0) continue;
        // Scattered writes cost more than scattered reads. An axis that fills only part of a vector
        // counts for that part, or for still less if the other lanes must stay empty.
        const double filled = (double)min_i64(loops->size[fastest], on->lanes) / on->lanes;
        votes.fastest[fastest] +=
            bytes * (step->instruction.code == DO_STORE ? 2 : 1) *
            (!on->vectors_span_rows && filled < 0.5 ? filled * filled : filled);
    }
    return votes;
}

static bool is_better_axis(const domain *loops, const axis_votes *votes, int a, int b) {
    if (loops->size[a] == 1 || loops->size[b] == 1) return loops->size[a] > 1;
    if (votes->fastest[a] != votes->fastest[b]) return votes->fastest[a] > votes->fastest[b];
    return loops->element.stride[a] < loops->element.stride[b];
}

static int choose_vector_axis(const body *code, const axis_votes *votes,
                              const target_description *on) {
    const domain *loops = &code->loops;
    int best = 0;
    for (int axis = 1; axis < loops->rank; axis++)
        if (is_better_axis(loops, votes, axis, best)) best = axis;
    // A product follows its matrix, and takes its small operand in any layout.
    for (size_t i = 0; i < code->count; i++)
        if (code->steps[i].instruction.code == DO_REDUCE && is_product(code->steps[i].origin))
            return best;
    const bool wants_rows = loops->row_length <= on->longest_tiled_row;
    if (loops->reduced[best] == wants_rows) return best;
    for (int axis = 0; axis < loops->rank; axis++)
        if (loops->reduced[axis] == wants_rows && loops->size[axis] >= on->lanes &&
            votes->fastest[axis] >= votes->large && votes->large > 0 &&
            (loops->reduced[best] != wants_rows || is_better_axis(loops, votes, axis, best)))
            best = axis;
    return best;
}

static bool goes_outside(const domain *loops, const axis_votes *votes, int vector, int a, int b) {
    if (a == vector || b == vector) return b == vector;
    if (votes->least_stride[a] != votes->least_stride[b])
        return votes->least_stride[a] > votes->least_stride[b];
    return loops->element.stride[a] > loops->element.stride[b];
}

static bool continues(const body *code, const axis_order *order, int inner) {
    for (const struct body_step *step = code->steps; step < code->steps + code->count; step++)
        if (step->map && ordered_stride(order, step->map, order->rank - 1) !=
                             step->map->stride[inner] * code->loops.size[inner])
            return false;
    return true;
}

// Every side has an axis, even if it is of one point.
static void add_side(const body *code, const axis_votes *votes, int vector, bool reduced,
                     axis_order *order) {
    const domain *loops = &code->loops;
    int sorted[DOMAIN_MAX_AXES], count = 0, lone = -1;
    for (int axis = 0; axis < loops->rank; axis++) {
        if (loops->reduced[axis] != reduced) continue;
        if (loops->size[axis] == 1) {
            if (lone < 0) lone = axis;
            continue;
        }
        int at = count++;
        for (; at > 0 && goes_outside(loops, votes, vector, axis, sorted[at - 1]); at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = axis;
    }
    if (count == 0) order->axes[order->rank++] = (struct ordered_axis){1, lone, 1};
    for (int i = 0; i < count; i++) {
        int64_t size = loops->size[sorted[i]];
        // An axis that continues the one before it takes that one's place.
        if (i > 0 && continues(code, order, sorted[i])) size *= order->axes[--order->rank].size;
        order->axes[order->rank++] = (struct ordered_axis){size, sorted[i], 1};
    }
}

static bool has_transposed_access(const body *code, const axis_votes *votes,
                                  const axis_order *order) {
    for (const struct body_step *step = code->steps; step < code->steps + code->count; step++) {
        if (!is_access(&step->instruction) || footprint(&code->loops, step) < votes->large)
            continue;
        const int64_t across = abs_i64(ordered_stride(order, step->map, order->rank - 2));
        if (across && across < abs_i64(ordered_stride(order, step->map, order->rank - 1)))
            return true;
    }
    return false;
}

// Whether the step is a plain load that stands still on the axis, and moves on a faster one.
static bool is_column_load(const axis_order *order, const struct body_step *step, int axis) {
    if (step->instruction.code != DO_LOAD || ordered_stride(order, step->map, axis) != 0)
        return false;
    for (int faster = axis + 1; faster < order->rank; faster++)
        if (ordered_stride(order, step->map, faster) != 0) return true;
    return false;
}

// The long axis on which most loads stand still, if there are several. Otherwise -1.
static int axis_of_columns(const body *code, const axis_order *order) {
    if (order->axes[order->rank - 1].size % 2 != 0) return -1;
    int best = -1, most = 1;
    for (int axis = order->rank - 2; axis >= 0; axis--) {
        int loads = 0;
        for (const struct body_step *step = code->steps; step < code->steps + code->count; step++) {
            if (step->instruction.code == DO_LOOP || is_indexed(&step->instruction)) return -1;
            loads += is_column_load(order, step, axis);
        }
        if (loads <= most || order->axes[axis].size < SHORTEST_COLUMN) continue;
        best = axis;
        most = loads;
    }
    return best;
}

void run_down_axis(axis_order *order, int axis) {
    const struct ordered_axis down = order->axes[axis];
    order->outer_rank = order->rank - 1;
    memmove(&order->axes[axis], &order->axes[axis + 1], (order->outer_rank - axis) * sizeof down);
    order->axes[order->outer_rank] = down;
    order->schedule = SCHEDULE_COLUMNS;
}

static axis_order order_along(const body *code, const axis_votes *votes, int vector) {
    axis_order order = {.schedule = SCHEDULE_POINTWISE};
    add_side(code, votes, vector, false, &order);
    order.outer_rank = order.rank;
    if (code->loops.row_length > 0) {
        order.schedule = code->loops.reduced[vector] ? SCHEDULE_ROWS : SCHEDULE_COLUMNS;
        add_side(code, votes, vector, true, &order);
    }
    return order;
}

static bool is_affine(const body *code) {
    for (const struct body_step *step = code->steps; step < code->steps + code->count; step++)
        if (step->instruction.code == DO_LOOP || is_indexed(&step->instruction)) return false;
    return true;
}

// Strips of a few points cost more to start than to run. The vectors then run along the axis that
// is next in memory, and the short one is taken apart in registers. That would lose what the lanes
// of a gathered row share, so such work keeps its axis.
static int longer_axis(const body *code, const axis_votes *votes, const axis_order *order,
                       int vector, int lanes) {
    const domain *loops = &code->loops;
    const bool is_reduced = order->schedule == SCHEDULE_ROWS;
    const int64_t points = order->axes[(is_reduced ? order->rank : order->outer_rank) - 1].size;
    if (points >= (is_reduced ? lanes : lanes / 2)) return vector;
    if (!is_affine(code)) return vector;
    int best = vector;
    for (int axis = 0; axis < loops->rank; axis++) {
        if (loops->size[axis] < max_i64(2 * points, lanes / 2) ||
            votes->least_stride[axis] == INT64_MAX)
            continue;
        if (best == vector || votes->least_stride[axis] < votes->least_stride[best]) best = axis;
    }
    return best;
}

static void unroll_for_large_accesses(fusion *f, body *code, const axis_votes *votes,
                                      axis_order *order) {
    for (size_t i = 0; i < code->count; i++)
        if (footprint(&code->loops, &code->steps[i]) >= votes->large)
            unroll_short_axes(f, code, order, &code->steps[i]);
}

// Whole vectors gain more than loading each column's values once would.
static bool has_interleaved_store(const body *code, const target_description *on,
                                  const axis_order *order) {
    for (const struct body_step *step = code->steps; step < code->steps + code->count; step++)
        if (step->instruction.code == DO_STORE && step->map &&
            can_interleave(on, order->schedule, ordered_stride(order, step->map, order->rank - 1)))
            return true;
    return false;
}

axis_order order_axes(fusion *f, body *code) {
    const domain *loops = &code->loops;
    const target_description *on = f->call->target;
    const axis_votes votes = count_votes(code, on);
    const int vector = choose_vector_axis(code, &votes, on);
    axis_order order = order_along(code, &votes, vector);
    const int longer =
        on->has_cheap_shuffles ? longer_axis(code, &votes, &order, vector, on->lanes) : vector;
    if (longer != vector) order = order_along(code, &votes, longer);
    if (on->has_cheap_shuffles) unroll_for_large_accesses(f, code, &votes, &order);
    if (loops->row_length > 0 || order_windows(f, code, &order)) return order;
    if (on->widens_vectors && is_affine(code)) unroll_for_large_accesses(f, code, &votes, &order);
    if (on->runs_down_columns && order.rank >= 2 && !has_interleaved_store(code, on, &order) &&
        !has_transposed_access(code, &votes, &order)) {
        const int axis = axis_of_columns(code, &order);
        if (axis >= 0) run_down_axis(&order, axis);
    }
    return order;
}
