#include "compiler/fuse/lower/windows/pooling.h"

#include <inttypes.h>

// These keep all arithmetic on coordinates within 64 bits.
#define MOST_KERNEL ((int64_t)1 << 28)
#define MOST_ADAPTIVE_PRODUCT 0x1p58

static int64_t extent_of(const pool_axis *axis) {
    return (axis->kernel - 1) * axis->dilation + 1;
}

// Whether no window reaches past either end of the input.
static bool stays_inside(const pool_axis *axis) {
    return axis->padding == 0 && (axis->out - 1) * axis->stride + extent_of(axis) <= axis->in;
}

// ---- Operands ----

static bool has_parameter(const lowering *l, const char *name) {
    return op_find_parameter(l->op, name, strlen(name)) >= 0;
}

// With `rounds_up`, a last window may hang over the end, if it starts before the padding there.
static int64_t count_windows(const pool_axis *axis, bool rounds_up) {
    const int64_t room =
        axis->in + 2 * axis->padding - extent_of(axis) + (rounds_up ? axis->stride - 1 : 0);
    if (room < 0) return 0;
    const int64_t last = room / axis->stride;
    return last + (last * axis->stride < axis->in + axis->padding || !rounds_up);
}

static void finish_sliding_axis(lowering *l, pool_axis *axis) {
    if (max_i64(axis->kernel, max_i64(axis->stride, axis->dilation)) > MOST_KERNEL)
        REFUSE(l, WICK_UNSUPPORTED, "a pool's kernel, stride and dilation are at most 2^28");
    if (axis->padding > axis->kernel / 2)
        REFUSE(l, WICK_INVALID, "'padding' must be at most half of 'kernel_size'");
    axis->out = count_windows(axis, flag_operand(l, "ceil_mode"));
    if (axis->out == 0)
        REFUSE(l, WICK_INVALID, "a window of %" PRId64 " does not fit a size of %" PRId64,
               extent_of(axis), axis->in);
    // Eager then gives an index that lies outside the input.
    if (axis->padding > 0 && axis->dilation > axis->in)
        REFUSE(l, WICK_UNSUPPORTED, "a window could step over the whole input");
    if (axis->kernel > 4 * axis->in + 64)
        REFUSE(l, WICK_UNSUPPORTED, "nearly all of each window lies outside the input");
}

static void read_sliding(lowering *l, pooling *pool) {
    int64_t kernel[WINDOW_MAX_RANK], stride[WINDOW_MAX_RANK], padding[WINDOW_MAX_RANK];
    int64_t dilation[] = {1, 1, 1};
    const value *given = operand(l, "stride");
    const bool has_stride =
        given->kind == VALUE_LIST ? given->item_count > 0 : given->kind != VALUE_NONE;
    spatial_integers(l, "kernel_size", pool->rank, 1, kernel);
    spatial_integers(l, has_stride ? "stride" : "kernel_size", pool->rank, 1, stride);
    spatial_integers(l, "padding", pool->rank, 0, padding);
    if (has_parameter(l, "dilation")) spatial_integers(l, "dilation", pool->rank, 1, dilation);
    for (int d = 0; d < pool->rank; d++) {
        pool_axis *axis = &pool->axes[d];
        axis->kernel = kernel[d];
        axis->stride = stride[d];
        axis->padding = padding[d];
        axis->dilation = dilation[d];
        axis->counts_padding = flag_operand(l, "count_include_pad");
        finish_sliding_axis(l, axis);
    }
}

static void read_adaptive(lowering *l, pooling *pool) {
    int64_t sizes[WINDOW_MAX_RANK];
    if (has_parameter(l, "output_size")) {
        spatial_integers(l, "output_size", pool->rank, 0, sizes);
    } else {
        const shape *output = &spatial_operand(l, "grad_output", pool->rank)->shape;
        memcpy(sizes, output->size + output->rank - pool->rank, pool->rank * sizeof *sizes);
    }
    for (int d = 0; d < pool->rank; d++) {
        pool_axis *axis = &pool->axes[d];
        axis->out = sizes[d];
        axis->dilation = 1;
        if ((double)axis->in * (double)axis->out > MOST_ADAPTIVE_PRODUCT)
            REFUSE(l, WICK_UNSUPPORTED, "the two sizes of an axis multiply to over 2^58");
        if (axis->out > 0 && axis->in % axis->out == 0) axis->kernel = axis->in / axis->out;
        axis->stride = axis->kernel;
    }
}

pooling *pooling_operands(lowering *l, const shape *input, int rank, const value *source) {
    pooling *pool = ARENA_NEW(l->memory, pooling, 1);
    *pool = (pooling){.rank = rank, .input = *input, .output = *input, .source = source};
    const int first = input->rank - rank;
    for (int d = 0; d < rank; d++) pool->axes[d].in = input->size[first + d];
    if (has_parameter(l, "kernel_size"))
        read_sliding(l, pool);
    else
        read_adaptive(l, pool);
    for (int d = 0; d < rank; d++) pool->output.size[first + d] = pool->axes[d].out;
    if (!shape_is_valid(&pool->output)) REFUSE(l, WICK_LIMIT, "the result has over 2^48 elements");
    return pool;
}

// ---- The sizes of windows ----

static expr *known_like(lowering *l, const expr *model, int64_t number) {
    return expr_cast(l->pool, expr_known(l->pool, number), model->type);
}

// The elements of an axis of `from` that element `at` of an axis of `to` overlaps, when the two are
// stretched to one length.
static tap_range overlapped(lowering *l, expr *at, int64_t from, int64_t to) {
    expr *start = apply2(l, PRIM_mul, at, known_like(l, at, from));
    expr *end = apply2(l, PRIM_add, start, known_like(l, at, from + to - 1));
    expr *divisor = known_like(l, at, to);
    return (tap_range){apply2(l, PRIM_div, start, divisor), apply2(l, PRIM_div, end, divisor)};
}

bool has_equal_windows(const pool_axis *axis) {
    if (axis->kernel == 0) return axis->out % axis->in == 0;
    const int64_t end = (axis->out - 1) * axis->stride + axis->kernel;
    return axis->counts_padding ? end <= axis->in + 2 * axis->padding : stays_inside(axis);
}

expr *window_size(lowering *l, const pool_axis *axis, expr *at) {
    if (has_equal_windows(axis)) return known_like(l, at, max_i64(axis->kernel, 1));
    if (axis->kernel == 0) {
        const tap_range range = overlapped(l, at, axis->in, axis->out);
        return apply2(l, PRIM_sub, range.end, range.begin);
    }
    const int64_t margin = axis->counts_padding ? axis->padding : 0;
    expr *start = RECIPE(l, "x * y - z", at, known_like(l, at, axis->stride),
                         known_like(l, at, axis->padding - margin));
    return RECIPE(l, "min(x + y, z) - max(x, 0)", start, known_like(l, at, axis->kernel),
                  known_like(l, at, axis->in + 2 * margin));
}

// ---- Taps ----

static tap sliding_tap(lowering *l, const window_axis *along, expr *at, expr *counter) {
    const pool_axis *axis = along->rule;
    expr *offset = RECIPE(l, "x * y - z", counter, on_axis(l, along, axis->dilation),
                          on_axis(l, along, axis->padding));
    expr *index = RECIPE(l, "x * y + z", at, on_axis(l, along, axis->stride), offset);
    return (tap){.index = index,
                 .is_used = RECIPE(l, "x >= 0 & x < y", index, on_axis(l, along, axis->in)),
                 .place = counter};
}

// The windows that reach over an element of the input.
static tap_range covering_windows(lowering *l, const window_axis *along, expr *at) {
    const pool_axis *axis = along->rule;
    expr *after = apply2(l, PRIM_add, at, on_axis(l, along, axis->padding + axis->stride));
    expr *before = RECIPE(l, "max(x - y, 0)", after, on_axis(l, along, extent_of(axis)));
    expr *end = apply2(l, PRIM_min, divided(l, after, axis->stride), on_axis(l, along, axis->out));
    return (tap_range){divided(l, before, axis->stride), end};
}

static tap_range adaptive_range(lowering *l, const window_axis *along, expr *at) {
    return overlapped(l, at, along->from, along->to);
}

static tap backward_tap(lowering *l, const window_axis *along, expr *at, expr *counter) {
    const pool_axis *axis = along->rule;
    tap made = {.index = counter};
    if (axis->has_weights) {
        expr *size = expr_cast(l->pool, window_size(l, axis, counter), axis->weight_type);
        made.weight = RECIPE(l, "1 / x", size);
    }
    expr *distance = RECIPE(l, "x + y - z * w", at, on_axis(l, along, axis->padding), counter,
                            on_axis(l, along, axis->stride));
    made.place = divided(l, distance, axis->dilation);
    if (axis->dilation > 1)
        made.is_used =
            RECIPE(l, "x * y == z", made.place, on_axis(l, along, axis->dilation), distance);
    return made;
}

static window_axis adaptive_axis(const pool_axis *axis, int64_t from, int64_t to) {
    if (to % from == 0) return repeating_axis(from, to / from);
    if (from % to == 0) return tiling_axis(from, from / to);
    return (window_axis){.from = from,
                         .to = to,
                         .type = index_type(4 * (from + 1) * (to + 1)),
                         .most_taps = divide_up(from, to) + 1,
                         .usual_taps = (double)from / (double)to + 1,
                         .range_at = adaptive_range,
                         .rule = axis};
}

static compute_type sliding_type(const pool_axis *axis) {
    return index_type(axis->in + 4 * (extent_of(axis) + axis->stride));
}

static window_axis forward_axis(const pool_axis *axis) {
    if (axis->kernel == 0) return adaptive_axis(axis, axis->in, axis->out);
    return (window_axis){.from = axis->in,
                         .to = axis->out,
                         .type = sliding_type(axis),
                         .most_taps = axis->kernel,
                         .usual_taps = (double)axis->kernel,
                         .tap_at = sliding_tap,
                         .rule = axis,
                         .repeats = stays_inside(axis),
                         .step = axis->out > 1 ? axis->stride : 1,
                         .dilation = axis->kernel > 1 ? axis->dilation : 1};
}

static window_axis backward_axis(const pool_axis *axis) {
    if (axis->kernel == 0) {
        window_axis made = adaptive_axis(axis, axis->out, axis->in);
        made.tap_at = backward_tap;
        return made;
    }
    const bool tiles = axis->padding == 0 && axis->dilation == 1 && axis->kernel == axis->stride;
    if (tiles && axis->in == axis->out * axis->kernel)
        return repeating_axis(axis->out, axis->kernel);
    return (window_axis){.from = axis->out,
                         .to = axis->in,
                         .type = sliding_type(axis),
                         .most_taps = divide_up(extent_of(axis), axis->stride),
                         .usual_taps = (double)extent_of(axis) / (double)axis->stride,
                         .range_at = covering_windows,
                         .tap_at = backward_tap,
                         .rule = axis};
}

window pool_window(const pooling *pool) {
    window made = {.rank = pool->rank, .tensor = pool->source};
    for (int d = 0; d < pool->rank; d++) made.axes[d] = forward_axis(&pool->axes[d]);
    return made;
}

window pool_backward_window(const pooling *pool) {
    window made = {.rank = pool->rank, .tensor = pool->source};
    for (int d = 0; d < pool->rank; d++) made.axes[d] = backward_axis(&pool->axes[d]);
    return made;
}
