#include "compiler/fuse/lower/moments.h"

#include "support/base/numbers.h"

enum { LONGEST_RUN = 32, FEWEST_RUNS = 64 };

// For each row, the median of three elements. They have no coordinate in common, and avoid the
// borders, so that unusual values are at two of them only if they are common everywhere.
static expr *typical_value(lowering *l, expr *x, const scope *over) {
    static const double places[3] = {0.236, 0.618, 0.854};
    const shape *full = &over->source, kept = scope_result(over, true);
    int64_t strides[WICK_MAX_RANK];
    strides_contiguous(full, strides);
    const dims each_row = dims_merged(kept.rank, kept.size, strides);
    expr *samples[3];
    for (int i = 0; i < 3; i++) {
        int64_t offset = 0;
        for (int d = 0; d < full->rank; d++)
            if (over->reduced[d])
                offset += (int64_t)(places[(i + d) % 3] * (double)full->size[d]) * strides[d];
        samples[i] = expr_view(l->pool, x, &each_row, offset);
    }
    return RECIPE(l, "m = max(min(x, y), min(max(x, y), z)); abs(m) < inf ? m : 0", samples[0],
                  samples[1], samples[2]);
}

// The means of the deviations from `centre`, and of their squares.
typedef struct deviations {
    expr *centre, *shift, *squares;
} deviations;

// A variance is taken about the mean, in a second pass, since a sum of plain squares would cancel.
// For halves, float32 has the bits to spare to take it about a typical value, in the first.
static deviations deviations_of(lowering *l, expr *x, const scope *over, bool has_one_pass) {
    expr *centre = has_one_pass ? typical_value(l, x, over) : reduce_mean(l, x, over);
    expr *centred = apply2(l, PRIM_sub, x, spread(l, centre, over));
    expr *squares = reduce_mean(l, apply2(l, PRIM_mul, centred, centred), over);
    return (deviations){centre, reduce_mean(l, centred, over), squares};
}

static expr *variance_of(lowering *l, deviations of) {
    return RECIPE(l, "max(x - y * y, 0)", of.squares, of.shift);
}

moments moments_of(lowering *l, expr *x, const scope *over, bool is_of_halves) {
    const bool has_one_pass = is_of_halves && shape_length(&over->source) > 0;
    const deviations of = deviations_of(l, x, over, has_one_pass);
    if (!has_one_pass) return (moments){of.centre, of.squares};
    return (moments){apply2(l, PRIM_add, of.centre, of.shift), variance_of(l, of)};
}

static bool is_broadcast(const expr *value) {
    for (int d = 0; value->kind == EXPR_VIEW && d < value->layout->rank; d++)
        if (value->layout->stride[d] == 0) return true;
    return value->on_host;
}

// Where the first large tensor that `value` is made from has the element `index`, or -1.
static int64_t place_in_memory(const expr *value, int64_t index) {
    while (value->kind != EXPR_MEMORY) {
        int next = 0;
        if (value->kind == EXPR_VIEW) {
            index = value->offset + dims_offset(value->layout, index);
        } else if (value->kind == EXPR_CAT) {
            const int64_t whole = value->length / value->layout->size[0];
            const int64_t first = value->operands[0]->length / value->layout->size[0];
            if (index % whole >= first) return -1;
            index = index / whole * first + index % whole;
        } else if (value->kind == EXPR_PRIMITIVE) {
            while (next + 1 < value->operand_count && is_broadcast(value->operands[next])) next++;
        } else {
            return -1;
        }
        value = value->operands[next];
    }
    return index;
}

// The reduced axis that is contiguous in memory, if it is short and a kept one follows it. Or -1.
static int axis_of_runs(const expr *x, const scope *over) {
    const shape *full = &over->source;
    const int64_t start = shape_length(full) > 0 ? place_in_memory(x, 0) : -1;
    if (start < 0) return -1;
    int64_t strides[WICK_MAX_RANK];
    strides_contiguous(full, strides);
    int found = -1;
    for (int d = 0; d < full->rank; d++) {
        strides[d] = full->size[d] > 1 ? place_in_memory(x, strides[d]) - start : 0;
        if (strides[d] == 1 && over->reduced[d] && full->size[d] <= LONGEST_RUN) found = d;
    }
    for (int d = 0; d < full->rank && found >= 0; d++)
        if (!over->reduced[d] && strides[d] == full->size[found]) return found;
    return -1;
}

// The first point of each run, in a tensor of the scope's shape.
static dims starts_of_runs(const scope *run) {
    const shape kept = scope_result(run, true);
    int64_t strides[WICK_MAX_RANK];
    strides_contiguous(&run->source, strides);
    return dims_merged(kept.rank, kept.size, strides);
}

// Unlike reduce_mean, this never writes a short sum out, which every pixel would then compute
// again.
static expr *mean_along(lowering *l, expr *source, const scope *run, int axis) {
    int64_t strides[WICK_MAX_RANK];
    strides_contiguous(&run->source, strides);
    const dims rows = starts_of_runs(run);
    const dims along = dims_merged(1, &run->source.size[axis], &strides[axis]);
    expr *sum = expr_intern(l->pool, (expr){.kind = EXPR_REDUCE,
                                            .type = source->type,
                                            .operands = &source,
                                            .operand_count = 1,
                                            .length = dims_length(&rows),
                                            .reduction = WICK_SUM,
                                            .layout = &rows,
                                            .reduced = &along});
    return apply2(l, PRIM_div, sum, scope_count(l, run, source->type));
}

moments moments_by_runs(lowering *l, expr *x, const scope *over, bool is_of_halves) {
    const int axis = axis_of_runs(x, over);
    if (axis < 0) return (moments){0};
    scope columns = *over;
    columns.reduced[axis] = false;
    const shape sums = scope_result(&columns, true);
    if (shape_length(&over->source) < FEWEST_RUNS * shape_length(&sums)) return (moments){0};

    // The variance of a row is the mean of its columns' variances, plus the variance of their
    // means. Those are so few that the first is near enough to their own mean to take that about.
    const scope run = scope_of_axes(&sums, axis, axis + 1);
    const dims starts = starts_of_runs(&run);
    const deviations of = deviations_of(l, x, &columns, is_of_halves);
    expr *first = expr_view(l->pool, of.centre, &starts, 0);
    expr *apart = RECIPE(l, "x - y + z", of.centre, spread(l, first, &run), of.shift);
    const deviations row = {
        .shift = mean_along(l, apart, &run, axis),
        .squares = mean_along(l, RECIPE(l, "fma(x, x, y)", apart, variance_of(l, of)), &run, axis)};
    expr *means = is_of_halves ? apply2(l, PRIM_add, of.centre, of.shift) : of.centre;
    return (moments){mean_along(l, means, &run, axis), variance_of(l, row)};
}
