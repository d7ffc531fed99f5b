// Reads a window's taps: as views where they are regular, and otherwise at computed indices. A few
// are written out. Many regular ones are a reduction, and any others a loop.
#include "compiler/fuse/lower/windows/window.h"

#include <math.h>

enum { MOST_UNROLLED_ON_AXIS = 8 };
// In steps of simple arithmetic. A source is stored if computing it again would cost more.
enum { COST_OF_LOAD = 2, COST_OF_FUNCTION = 6, COST_OF_STORING = 40 };

window_axis repeating_axis(int64_t size, int64_t repeats) {
    return (window_axis){.from = size,
                         .to = size * repeats,
                         .type = index_type(size * repeats),
                         .most_taps = 1,
                         .usual_taps = 1,
                         .repeats = repeats,
                         .step = 1};
}

window_axis tiling_axis(int64_t size, int64_t count) {
    return (window_axis){.from = size,
                         .to = size / count,
                         .type = index_type(size),
                         .most_taps = count,
                         .usual_taps = (double)count,
                         .repeats = 1,
                         .step = count,
                         .dilation = 1};
}

static bool changes_nothing(const window_axis *axis) {
    return axis->repeats == 1 && axis->most_taps == 1 && axis->from == axis->to;
}

expr *on_axis(lowering *l, const window_axis *axis, int64_t number) {
    return expr_cast(l->pool, expr_known(l->pool, number), axis->type);
}

expr *divided(lowering *l, expr *dividend, int64_t divisor) {
    if (divisor == 1) return dividend;
    const bool shifts = divisor == power_of_two_above(divisor);
    expr *by = expr_known(l->pool, shifts ? __builtin_ctzll(divisor) : divisor);
    return apply2(l, shifts ? PRIM_shift_right : PRIM_div, dividend,
                  expr_cast(l->pool, by, dividend->type));
}

shape window_result(const window *over, const shape *from) {
    shape to = *from;
    for (int d = 0; d < over->rank; d++) to.size[to.rank - over->rank + d] = over->axes[d].to;
    return to;
}

// ---- Choosing how to read ----

static int64_t count_taps(const window *over) {
    double count = 1;
    for (int d = 0; d < over->rank; d++) count *= (double)over->axes[d].most_taps;
    return (int64_t)fmin(count, (double)SHAPE_MAX_LENGTH);
}

// How many times each element of the source is read.
static double reads_of_each(const window *over) {
    double reads = 1;
    for (const window_axis *axis = over->axes; axis < over->axes + over->rank; axis++)
        reads *= axis->usual_taps * (double)axis->to / (double)axis->from;
    return reads;
}

static bool is_view(const window *over) {
    for (int d = 0; d < over->rank; d++)
        if (over->axes[d].repeats == 0) return false;
    return true;
}

// Every element pays for all the taps that are written out, so most of them should be used.
static bool suits_unrolling(const window_axis *axis) {
    return axis->most_taps <= MOST_UNROLLED_ON_AXIS &&
           (double)axis->most_taps < 2 * fmax(axis->usual_taps, 1) + 0.5;
}

static void choose_loops(sweep *s) {
    int64_t written_out = 1;
    s->is_unrolled = true;
    for (int d = s->over->rank - 1; d >= 0; d--) {
        const window_axis *axis = &s->over->axes[d];
        s->loops[d] =
            !suits_unrolling(axis) || written_out * axis->most_taps > WINDOW_MOST_UNROLLED;
        if (!s->loops[d]) written_out *= axis->most_taps;
        s->is_unrolled &= !s->loops[d];
    }
}

sweep sweep_of(lowering *l, const window *over, const shape *from) {
    sweep s = {.l = l, .over = over, .from = *from, .to = window_result(over, from)};
    if (!shape_is_valid(&s.to)) REFUSE(l, WICK_LIMIT, "the result has over 2^48 elements");
    s.points = s.to;
    s.is_view = is_view(over);
    s.is_unrolled = count_taps(over) <= WINDOW_MOST_UNROLLED;
    if (!s.is_view) choose_loops(&s);
    if (!s.is_view || s.is_unrolled) return s;
    for (int d = 0; d < over->rank; d++) s.points.size[s.points.rank++] = over->axes[d].most_taps;
    if (!shape_is_valid(&s.points)) REFUSE(l, WICK_LIMIT, "the windows have over 2^48 elements");
    return s;
}

static bool is_reduction_sweep(const sweep *s) {
    return s->points.rank > s->to.rank;
}

static bool is_broadcast(const expr *view) {
    for (int d = 0; d < view->layout->rank; d++)
        if (view->layout->stride[d] == 0) return true;
    return false;
}

// What is left of `budget` after computing one element. It gives up once that is below 0. Broadcast
// values, such as a channel's scale, are most often shared by all the taps.
static double left_after(const expr *source, double budget) {
    if (source->on_host || (source->kind == EXPR_VIEW && is_broadcast(source))) return budget;
    if (source->kind == EXPR_VIEW) return left_after(source->operands[0], budget - 0.125);
    if (source->kind == EXPR_CAT || source->kind == EXPR_FOLD) return -1;
    if (source->kind != EXPR_PRIMITIVE && source->kind != EXPR_GATHER) return budget - COST_OF_LOAD;
    const bool is_costly = source->kind == EXPR_GATHER || source->op == PRIM_div ||
                           source->op == PRIM_pow || source->op >= PRIM_exp;
    budget -= is_costly ? COST_OF_FUNCTION : 1;
    for (int i = 0; i < pointwise_operands(source) && budget >= 0; i++)
        budget = left_after(source->operands[i], budget);
    return budget;
}

static bool is_worth_storing(const sweep *s, const expr *source) {
    const double repeats = reads_of_each(s->over) - 1;
    if (source == s->stored) return true;
    if (s->is_view && (repeats < 0.5 || count_taps(s->over) == 1)) return false;
    return left_after(source, COST_OF_LOAD + 1 + COST_OF_STORING / fmax(repeats, 0.25)) < 0;
}

// ---- The tap in hand ----

static int axis_in_tensor(const sweep *s, int d) {
    return s->to.rank - s->over->rank + d;
}

static expr *coordinate(const sweep *s, int d, const shape *within, int axis) {
    return expr_cast(s->l->pool, coordinate_on(s->l, within, axis), s->over->axes[d].type);
}

static expr *own_coordinate(const sweep *s, int d) {
    return coordinate(s, d, &s->points, axis_in_tensor(s, d));
}

// Which of the repeats of its source an element is.
static expr *repeat_number(const sweep *s, int d) {
    int64_t strides[WICK_MAX_RANK];
    strides_contiguous(&s->points, strides);
    shape split = {3, {1, s->over->axes[d].repeats, strides[axis_in_tensor(s, d)]}};
    split.size[0] = shape_length(&s->points) / shape_length(&split);
    return coordinate(s, d, &split, 1);
}

static tap regular_tap(const sweep *s, int d, expr *counter) {
    lowering *l = s->l;
    const window_axis *axis = &s->over->axes[d];
    expr *first = divided(l, own_coordinate(s, d), axis->repeats);
    return (tap){.index = RECIPE(l, "x * y + z * w", first, on_axis(l, axis, axis->step), counter,
                                 on_axis(l, axis, axis->dilation)),
                 .place = axis->repeats > 1 ? repeat_number(s, d) : counter};
}

static tap_range range_of(const sweep *s, int d) {
    const window_axis *axis = &s->over->axes[d];
    if (axis->range_at && !axis->repeats) return axis->range_at(s->l, axis, own_coordinate(s, d));
    return (tap_range){expr_integer(s->l->pool, axis->type, 0),
                       on_axis(s->l, axis, axis->most_taps)};
}

static void set_counter(sweep *s, int d, expr *counter) {
    const window_axis *axis = &s->over->axes[d];
    if (axis->repeats)
        s->taps[d] = regular_tap(s, d, counter);
    else if (axis->tap_at)
        s->taps[d] = axis->tap_at(s->l, axis, own_coordinate(s, d), counter);
    else
        s->taps[d] = (tap){.index = counter};
}

// Either may be NULL, for true.
static expr *both(lowering *l, expr *a, expr *b) {
    return a && b ? apply2(l, PRIM_bit_and, a, b) : a ? a : b;
}

static void set_number(sweep *s, int d, int64_t number) {
    lowering *l = s->l;
    const window_axis *axis = &s->over->axes[d];
    const tap_range range = range_of(s, d);
    expr *counter = apply2(l, PRIM_add, range.begin, expr_integer(l->pool, axis->type, number));
    set_counter(s, d, counter);
    s->numbers[d] = number;
    if (axis->range_at && !axis->repeats)
        s->taps[d].is_used = both(l, s->taps[d].is_used, apply2(l, PRIM_lt, counter, range.end));
}

expr *choose_tap(sweep *s, int axis, int64_t number) {
    set_number(s, axis, number);
    expr *is_used = s->taps[axis].is_used;
    return is_used ? is_used : expr_integer(s->l->pool, TYPE_I32, 1);
}

static void append(dims *to, int64_t size, int64_t stride) {
    to->size[to->rank] = size;
    to->stride[to->rank++] = stride;
}

static expr *viewed_at_tap(const sweep *s, expr *source) {
    int64_t strides[WICK_MAX_RANK], offset = 0;
    strides_contiguous(&s->from, strides);
    const int first = axis_in_tensor(s, 0);
    const int64_t plane = strides[first] * s->from.size[first];
    dims layout = {0};
    append(&layout, shape_length(&s->from) / plane, plane);
    for (int d = 0; d < s->over->rank; d++) {
        const window_axis *axis = &s->over->axes[d];
        append(&layout, axis->to / axis->repeats, axis->step * strides[first + d]);
        append(&layout, axis->repeats, 0);
        offset += s->numbers[d] * axis->dilation * strides[first + d];
    }
    for (int d = 0; d < s->over->rank && is_reduction_sweep(s); d++)
        append(&layout, s->over->axes[d].most_taps, s->over->axes[d].dilation * strides[first + d]);
    layout = dims_merged(layout.rank, layout.size, layout.stride);
    return expr_view(s->l->pool, source, &layout, offset);
}

// As a view, a row of halves that repeat would be stored a few bytes at a time. With indices, a
// target that runs across planes stores whole lines.
static bool is_better_indexed(const sweep *s, const expr *source) {
    const value *tensor = s->over->tensor;
    return s->l->call->target->planes_of_a_vector > 0 && dtype_is_half(tensor->dtype) &&
           s->over->axes[s->over->rank - 1].repeats > 1 &&
           tensor->strides[tensor->shape.rank - 1] == 1 &&
           left_after(source, COST_OF_LOAD + 1) >= 0;
}

// A temporary lies in the order of its index. So the sums of an earlier pass are seen with their
// channels last before they are stored, if the tensor has them so.
static expr *earlier_sums_at(const sweep *s, selector *selectors) {
    const value *tensor = s->over->tensor;
    const int channels = axis_in_tensor(s, 0) - 1, last = s->from.rank - 1;
    if (tensor->shape.size[channels] == 1 || tensor->strides[channels] != 1)
        return taken_from_memory(s->l, s->stored, &s->from, selectors, &s->points);
    int64_t own[WICK_MAX_RANK], strides[WICK_MAX_RANK];
    strides_contiguous(&s->from, own);
    shape moved = s->from;
    for (int axis = 0; axis <= last; axis++) {
        const int old = axis < channels ? axis : axis < last ? axis + 1 : channels;
        moved.size[axis] = s->from.size[old];
        strides[axis] = own[old];
        selectors[axis] = axis < last ? selectors[old] : (selector){.axis = channels};
    }
    const dims layout = dims_merged(moved.rank, moved.size, strides);
    expr *sums = expr_view(s->l->pool, s->stored, &layout, 0);
    return taken_from_memory(s->l, sums, &moved, selectors, &s->points);
}

expr *at_tap(sweep *s, expr *source) {
    const bool stores = is_worth_storing(s, source);
    if (s->is_view && !stores && !is_better_indexed(s, source)) return viewed_at_tap(s, source);
    selector selectors[WICK_MAX_RANK];
    for (int axis = 0; axis < s->from.rank; axis++) selectors[axis] = (selector){.axis = axis};
    for (int d = 0; d < s->over->rank; d++)
        if (!changes_nothing(&s->over->axes[d]))
            selectors[axis_in_tensor(s, d)].index = s->taps[d].index;
    if (source == s->stored) return earlier_sums_at(s, selectors);

    const value *tensor = s->over->tensor;
    if (stores && source == tensor->data.real && dtype_is_half(tensor->dtype))
        source = narrowed(s->l, source, tensor->dtype);
    return (stores ? taken_from_memory : taken)(s->l, source, &s->from, selectors, &s->points);
}

static scope scope_of_taps(const sweep *s) {
    return scope_of_axes(&s->points, s->to.rank, s->points.rank);
}

expr *for_tap(const sweep *s, expr *result) {
    if (!is_reduction_sweep(s)) return result;
    const scope taps = scope_of_taps(s);
    return spread(s->l, result, &taps);
}

// ---- Combining ----

typedef struct combination {
    wick_reduction reduction;
    tap_function *function;
    void *context;
} combination;

// `so_far` is NULL before the first. An unused tap is passed over, and not given a weight of 0,
// which would let its NaN in.
static expr *with_tap(lowering *l, wick_reduction reduction, expr *so_far, const tap *own,
                      expr *term) {
    expr *next;
    if (!so_far)
        next = own->weight ? apply2(l, PRIM_mul, own->weight, term) : term;
    else if (own->weight)
        next = apply3(l, PRIM_fma, own->weight, term, so_far);
    else
        next = apply2(l, reduction == WICK_SUM ? PRIM_add : PRIM_max, so_far, term);
    if (!own->is_used) return next;
    if (!so_far) so_far = expr_identity(l->pool, term->type, reduction);
    return apply3(l, PRIM_select, own->is_used, next, so_far);
}

// Combines over the axes from `d` on. `outer` is the counter of the loop that this lies in.
static expr *combined_from(sweep *s, const combination *how, int d, expr *outer) {
    lowering *l = s->l;
    if (d == s->over->rank) return how->function(s, how->context);
    const window_axis *axis = &s->over->axes[d];
    if (s->loops[d]) {
        const tap_range range = range_of(s, d);
        expr *counter = expr_counter(l->pool, range.begin, range.end, shape_length(&s->to),
                                     axis->usual_taps, outer);
        set_counter(s, d, counter);
        expr *term = combined_from(s, how, d + 1, counter);
        return expr_fold(l->pool, how->reduction, counter,
                         with_tap(l, how->reduction, NULL, &s->taps[d], term));
    }
    expr *so_far = NULL;
    for (int64_t number = 0; number < axis->most_taps; number++) {
        set_number(s, d, number);
        expr *term = combined_from(s, how, d + 1, outer);
        so_far = with_tap(l, how->reduction, so_far, &s->taps[d], term);
    }
    return so_far;
}

expr *combine_taps(sweep *s, wick_reduction reduction, tap_function *function, void *context) {
    if (!is_reduction_sweep(s))
        return combined_from(s, &(combination){reduction, function, context}, 0, NULL);
    for (int d = 0; d < s->over->rank; d++)
        set_counter(s, d, coordinate(s, d, &s->points, s->to.rank + d));
    const scope taps = scope_of_taps(s);
    return reduce(s->l, function(s, context), &taps, reduction);
}

// ---- Sums ----

static expr *source_at_tap(sweep *s, void *source) {
    return at_tap(s, source);
}

static expr *one_pass(lowering *l, const window *over, expr *source, const shape *from,
                      bool is_stored) {
    sweep s = sweep_of(l, over, from);
    if (is_stored) s.stored = source;
    return combine_taps(&s, WICK_SUM, source_at_tap, source);
}

// The outermost axis with several taps, if it is best summed in a pass of its own. Otherwise -1.
// A sum by axes reads the sum of their counts of taps, and not the product.
static int axis_of_own_pass(const window *over) {
    if (is_view(over) && reads_of_each(over) <= 2) return -1;
    int outermost = -1, summed = 0;
    double taps = 1;
    for (int d = over->rank - 1; d >= 0; d--) {
        const window_axis *axis = &over->axes[d];
        taps *= suits_unrolling(axis) ? (double)axis->most_taps : axis->usual_taps;
        summed += axis->most_taps > 1;
        if (axis->most_taps > 1) outermost = d;
    }
    return summed > 1 && taps > WINDOW_MOST_UNROLLED ? outermost : -1;
}

expr *window_sum(lowering *l, const window *over, expr *source, const shape *from) {
    if (shape_length(from) == 0) return expr_number(l->pool, source->type, 0);
    expr *by_routine = separable_sums(l, over, source, from);
    if (by_routine) return by_routine;
    window rest = *over;
    shape current = *from;
    bool is_stored = false;
    for (int alone; (alone = axis_of_own_pass(&rest)) >= 0;) {
        window pass = rest;
        for (int d = 0; d < pass.rank; d++)
            if (d != alone) pass.axes[d] = repeating_axis(rest.axes[d].from, 1);
        rest.axes[alone] = repeating_axis(rest.axes[alone].to, 1);
        source = one_pass(l, &pass, source, &current, is_stored);
        current = window_result(&pass, &current);
        is_stored = true;
    }
    return one_pass(l, &rest, source, &current, is_stored);
}
