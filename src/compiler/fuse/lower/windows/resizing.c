// Resizing by the nearest element, or by linear or cubic interpolation.
//
// Each element of the result has a position in the input, which is computed in floats and rounded
// just as eager does it. A backward pass finds the elements whose positions lie near its own.
#include "compiler/fuse/lower/windows/window.h"

#include <math.h>

// Past the first, a float32 cannot hold a coordinate and a half. Past the second, it cannot
// estimate a coordinate from a position to within a half.
enum { LONGEST_AXIS = 1 << 23, LONGEST_INVERTED_AXIS = 1 << 21 };

typedef enum method { NEAREST, NEAREST_EXACT, LINEAR, CUBIC } method;

typedef struct resize_axis {
    method method;
    bool aligns_corners;
    int64_t in, out;
    compute_type real; // Of positions and weights.
    expr *given;       // The factor that the caller gave, as an f64, or NULL.
    expr *scale;       // The distance between neighbouring positions.
} resize_axis;

typedef struct resizing {
    int rank;
    resize_axis axes[WINDOW_MAX_RANK];
    shape input, output;
    bool is_backward;
    bool has_short_cuts; // For the nearest element: see nearest_repeats.
} resizing;

// ---- Positions ----

static expr *known_real(lowering *l, int64_t number, compute_type type) {
    return expr_cast(l->pool, expr_known(l->pool, number), type);
}

// The host computes in double precision, so it must be told to round.
static expr *rounded_to(lowering *l, expr *number, compute_type type) {
    return expr_cast(l->pool, type == TYPE_F32 ? apply1(l, PRIM_round_f32, number) : number, type);
}

static expr *ratio(lowering *l, int64_t above, int64_t below) {
    return apply2(l, PRIM_div, known_real(l, above, TYPE_F64), known_real(l, below, TYPE_F64));
}

static expr *scale_of(lowering *l, const resize_axis *axis) {
    expr *exact;
    if (axis->aligns_corners)
        exact = ratio(l, axis->out > 1 ? axis->in - 1 : 0, max_i64(axis->out - 1, 1));
    else
        exact = axis->given ? RECIPE(l, "1 / x", axis->given) : ratio(l, axis->in, axis->out);
    return rounded_to(l, exact, axis->real);
}

// `at` is a coordinate of the result, as a float. The position's floor is its first tap.
static expr *position_of(lowering *l, const resize_axis *axis, expr *at) {
    if (axis->method == NEAREST) return RECIPE(l, "round_f32(x * y)", at, axis->scale);
    if (axis->method == NEAREST_EXACT)
        return RECIPE(l, "round_f32((x + 0.5) * y)", at, axis->scale);
    return RECIPE(l, axis->aligns_corners ? "x * y" : "fma(x + 0.5, y, -0.5)", at, axis->scale);
}

// The first coordinate of the result whose position is `target` or more, as a float. The estimate
// is at most one too low, and the position that it really has says which.
static expr *first_reaching(lowering *l, const resize_axis *axis, expr *target) {
    const bool is_centred = axis->method != NEAREST && !axis->aligns_corners;
    expr *shifted = is_centred && axis->method >= LINEAR ? RECIPE(l, "x + 0.5", target) : target;
    expr *inverse = RECIPE(l, "1 / max(x, 1e-30)", axis->scale);
    expr *estimate = RECIPE(l, is_centred ? "rint(x * y - 0.5)" : "rint(x * y)", shifted, inverse);
    return RECIPE(l, "min(max(y < z ? x + 1 : x, 0), w)", estimate, position_of(l, axis, estimate),
                  target, known_real(l, axis->out, axis->real));
}

// An element of the input, as a float, and how far past it a position lies.
typedef struct between {
    expr *floor, *fraction;
} between;

static between locate(lowering *l, const resize_axis *axis, expr *at) {
    expr *position = position_of(l, axis, expr_cast(l->pool, at, axis->real));
    if (axis->method == LINEAR) position = RECIPE(l, "max(x, 0)", position);
    expr *last = known_real(l, axis->in - 1, axis->real);
    // On a CPU, eager takes the floor in float32. So a double that is just short of an element does
    // not read the one before, whose NaN would show.
    if (axis->real == TYPE_F64 && l->call->target->eager.resizes_by_axis) {
        expr *below = RECIPE(l, "min(floor(round_f32(x)), y)", position, last);
        return (between){below, RECIPE(l, "min(max(x - y, 0), 1)", position, below)};
    }
    expr *below = RECIPE(l, "min(floor(x), y)", position, last);
    return (between){below, RECIPE(l, "min(x - y, 1)", position, below)};
}

// The weights of the elements from one before the floor to two after it: Keys's cubic, with -0.75.
static expr *cubic_weight(lowering *l, expr *fraction, int number) {
    static const char *const distances[] = {"x + 1", "x", "1 - x", "1 - x + 1"};
    const bool is_near = number == 1 || number == 2;
    return RECIPE(l,
                  is_near ? "fma(fma(1.25, x, -2.25) * x, x, 1)"
                          : "fma(fma(fma(-0.75, x, 3.75), x, -6), x, 3)",
                  RECIPE(l, distances[number], fraction));
}

// ---- Taps ----

// There are at most four, so they are written out, and the counter is a literal.
static tap forward_tap(lowering *l, const window_axis *along, expr *at, expr *counter) {
    const resize_axis *axis = along->rule;
    const int number = (int)counter->value.integer;
    const between found = locate(l, axis, at);
    expr *offset = expr_integer(l->pool, along->type, number - (axis->method == CUBIC));
    tap made = {.index = apply2(l, PRIM_add, expr_cast(l->pool, found.floor, along->type), offset)};
    if (axis->method == LINEAR) made.weight = RECIPE(l, number ? "x" : "1 - x", found.fraction);
    if (axis->method == CUBIC) made.weight = cubic_weight(l, found.fraction, number);
    return made;
}

static int count_of_taps(method how) {
    return how == CUBIC ? 4 : how == LINEAR ? 2 : 1;
}

static expr *first_tap_of(lowering *l, const window_axis *along, expr *at) {
    return forward_tap(l, along, at, expr_integer(l->pool, along->type, 0)).index;
}

// The elements of the result that have a tap at `at`.
static tap_range readers_of(lowering *l, const window_axis *along, expr *at) {
    const resize_axis *axis = along->rule;
    const int taps = count_of_taps(axis->method), reach = taps / 2;
    expr *own = expr_cast(l->pool, at, axis->real);
    expr *lowest = apply2(l, PRIM_sub, own, expr_number(l->pool, axis->real, reach));
    expr *highest = apply2(l, PRIM_add, lowest, expr_number(l->pool, axis->real, taps));
    expr *end = expr_cast(l->pool, first_reaching(l, axis, highest), along->type);
    return (tap_range){expr_cast(l->pool, first_reaching(l, axis, lowest), along->type),
                       RECIPE(l, "x < y ? z : w", at, on_axis(l, along, axis->in - 1), end,
                              on_axis(l, along, axis->out))};
}

// On a GPU, eager finds the readers of a nearest element by a formula that rounds in its own way.
static tap_range estimated_readers_of(lowering *l, const window_axis *along, expr *at) {
    const resize_axis *axis = along->rule;
    expr *factor = axis->given ? axis->given : ratio(l, axis->out, axis->in);
    const char *formula =
        axis->method == NEAREST ? "min(ceil(x * y), z)" : "min(ceil(fma(x, y, -0.5)), z)";
    expr *own = expr_cast(l->pool, at, TYPE_F32), *bounds[] = {own, RECIPE(l, "x + 1", own)};
    for (int i = 0; i < 2; i++) {
        expr *bound = RECIPE(l, formula, bounds[i], rounded_to(l, factor, TYPE_F32),
                             known_real(l, axis->out, TYPE_F32));
        bounds[i] = expr_cast(l->pool, bound, along->type);
    }
    return (tap_range){bounds[0], bounds[1]};
}

// Taps that would fall outside the input are on its first or last element, and their weights add
// up.
static tap backward_tap(lowering *l, const window_axis *along, expr *at, expr *counter) {
    const resize_axis *axis = along->rule;
    expr *own = expr_cast(l->pool, at, axis->real), *last = known_real(l, axis->in - 1, axis->real);
    tap made = {.index = counter};
    if (axis->method == LINEAR) {
        expr *position = position_of(l, axis, expr_cast(l->pool, counter, axis->real));
        made.weight = RECIPE(l, "1 - abs(min(max(x, 0), y) - z)", position, last, own);
        return made;
    }
    const between found = locate(l, axis, counter);
    for (int number = 0; number < 4; number++) {
        expr *element = RECIPE(l, "min(max(x + y, 0), z)", found.floor,
                               expr_number(l->pool, axis->real, number - 1), last);
        expr *weight =
            RECIPE(l, "y == z ? x : 0", cubic_weight(l, found.fraction, number), element, own);
        made.weight = made.weight ? apply2(l, PRIM_add, made.weight, weight) : weight;
    }
    return made;
}

// ---- Axes ----

static bool keeps_every_size(const resizing *resize) {
    return shape_equal(&resize->input, &resize->output);
}

// How often each element is repeated, if that is all that happens to the axis. Otherwise 0. Some of
// eager's kernels copy or double an axis whenever its sizes suggest it, whatever factor is given.
static int64_t nearest_repeats(lowering *l, const resizing *resize, const resize_axis *axis) {
    if (axis->out % axis->in != 0) return 0;
    const int64_t repeats = axis->out / axis->in;
    if (resize->has_short_cuts && repeats <= 2 && axis->method == NEAREST) return repeats;
    const bool copies = resize->is_backward ? keeps_every_size(resize) : repeats == 1;
    if (!l->call->target->eager.resizes_by_axis && resize->rank == 2 && copies) return 1;

    // A scale that was rounded down could leave a position just short of a whole number.
    const double scale = static_value(l, axis->scale).real, whole = scale * (double)repeats;
    const bool is_exact = fabs(whole - 1) <= 0x1p-24 && (whole >= 1 || axis->real == TYPE_F64);
    return is_exact && axis->out <= LONGEST_INVERTED_AXIS ? repeats : 0;
}

static int64_t plain_repeats(lowering *l, const resizing *resize, const resize_axis *axis) {
    const bool is_by_axis = l->call->target->eager.resizes_by_axis;
    if (axis->method < LINEAR) return nearest_repeats(l, resize, axis);
    if (axis->method == LINEAR && is_by_axis) return axis->in == axis->out;
    return keeps_every_size(resize) && (!is_by_axis || resize->is_backward);
}

static window_axis forward_axis(const resize_axis *axis) {
    return (window_axis){.from = axis->in,
                         .to = axis->out,
                         .type = TYPE_I32,
                         .most_taps = count_of_taps(axis->method),
                         .usual_taps = count_of_taps(axis->method),
                         .tap_at = forward_tap,
                         .rule = axis};
}

static window_axis backward_axis(lowering *l, const resize_axis *axis) {
    if (max_i64(axis->in, axis->out) > LONGEST_INVERTED_AXIS)
        REFUSE(l, WICK_UNSUPPORTED, "an axis is longer than 2^21");
    const bool is_nearest = axis->method < LINEAR;
    const double scale = static_value(l, axis->scale).real, out = (double)axis->out;
    const double readers = fmin(count_of_taps(axis->method) / scale, out);
    // A factor that is too small for the sizes leaves many positions past the last element.
    const bool overshoots = !axis->aligns_corners && out * scale > (double)axis->in * (1 + 0x1p-23);
    const bool estimates = is_nearest && !l->call->target->eager.resizes_by_axis;
    // A factor that is too large leaves the last elements with no readers.
    const bool is_steady = !is_nearest && !overshoots && scale <= 1 && readers < out &&
                           (out - 1) * scale >= (double)axis->in - 1.25;
    return (window_axis){.from = axis->out,
                         .to = axis->in,
                         .type = TYPE_I32,
                         .most_taps = overshoots ? axis->out : (int64_t)ceil(readers) + is_nearest,
                         .usual_taps = readers,
                         .range_at = estimates ? estimated_readers_of : readers_of,
                         .tap_at = is_nearest ? NULL : backward_tap,
                         .overlap = is_steady ? count_of_taps(axis->method) : 0,
                         .first_window_at = first_tap_of,
                         .rule = axis};
}

static window window_of(lowering *l, const resizing *resize, const value *source) {
    window made = {.rank = resize->rank, .tensor = source};
    for (int d = 0; d < resize->rank; d++) {
        const resize_axis *axis = &resize->axes[d];
        const int64_t repeats = plain_repeats(l, resize, axis);
        if (resize->is_backward)
            made.axes[d] = repeats ? tiling_axis(axis->out, repeats) : backward_axis(l, axis);
        else
            made.axes[d] = repeats ? repeating_axis(axis->in, repeats) : forward_axis(axis);
    }
    return made;
}

// ---- Operators ----

static method method_of(const lowering *l) {
    const char *name = ops[l->op].name;
    if (strstr(name, "nearest")) return strstr(name, "exact") ? NEAREST_EXACT : NEAREST;
    return strstr(name, "cubic") ? CUBIC : LINEAR;
}

// The factors are the last operands. One that is not positive counts as None.
static expr *given_factor(lowering *l, int back) {
    const value *given = l->operands[op_signature_of(l->op)->count - back];
    if (given->kind == VALUE_NONE) return NULL;
    const double factor = static_real(l, given, "a scale");
    if (factor > 0x1p60 || (factor > 0 && factor < 0x1p-60))
        REFUSE(l, WICK_UNSUPPORTED, "a scale must be from 2^-60 to 2^60");
    return factor > 0 ? expr_cast(l->pool, given->data.real, TYPE_F64) : NULL;
}

// On a CPU, eager has a second kernel for small images and for those with channels last.
static bool takes_short_cuts(const lowering *l, const resizing *resize, const value *given) {
    enum { SMALL_SIDES = 128, FEW_CHANNELS = 3 };
    if (!l->call->target->eager.resizes_by_axis) return false;
    if (resize->is_backward) return true;
    const int64_t *sizes = resize->output.size;
    if (resize->rank == 2 && sizes[2] + sizes[3] <= SMALL_SIDES) return true;
    return resize->rank > 1 && sizes[1] > FEW_CHANNELS &&
           strides_have_format(&given->shape, given->strides, FORMAT_CHANNELS_LAST);
}

static void read_sizes(lowering *l, resizing *resize, const value *given) {
    const int rank = resize->rank;
    resize->input = given->shape;
    if (resize->is_backward)
        resize->input.rank = integers_operand(l, "input_size", resize->input.size);
    if (resize->input.rank != rank + 2 || operand(l, "output_size")->item_count != rank)
        REFUSE(l, WICK_INVALID, "it resizes %d axes, after those of the batch and the channels",
               rank);
    require_spatial(l, &resize->input, "input", rank);
    resize->output = resize->input;
    spatial_integers(l, "output_size", rank, 1, resize->output.size + 2);
    if (!shape_is_valid(&resize->output))
        REFUSE(l, WICK_LIMIT, "the result has over 2^48 elements");
}

static const resizing *resizing_operands(lowering *l, const value *given, bool is_backward) {
    resizing *resize = ARENA_NEW(l->memory, resizing, 1);
    *resize = (resizing){.rank = spatial_rank(l), .is_backward = is_backward};
    read_sizes(l, resize, given);
    resize->has_short_cuts = takes_short_cuts(l, resize, given);
    const method how = method_of(l);
    const bool may_be_double =
        how >= LINEAR || (l->call->target->eager.resizes_by_axis && !resize->has_short_cuts);
    for (int d = 0; d < resize->rank; d++) {
        resize_axis *axis = &resize->axes[d];
        *axis =
            (resize_axis){.method = how,
                          .aligns_corners = flag_operand(l, "align_corners"),
                          .in = resize->input.size[2 + d],
                          .out = resize->output.size[2 + d],
                          .real = may_be_double && given->dtype == DTYPE_F64 ? TYPE_F64 : TYPE_F32,
                          .given = given_factor(l, resize->rank - d)};
        if (max_i64(axis->in, axis->out) > LONGEST_AXIS)
            REFUSE(l, WICK_UNSUPPORTED, "an axis is longer than 2^23");
        axis->scale = scale_of(l, axis);
    }
    return resize;
}

value *lower_resize(lowering *l) {
    const value *input = tensor_operand(l, "input");
    const bool moves_bytes = input->dtype == DTYPE_U8 && method_of(l) < LINEAR;
    if (dtypes[input->dtype].kind != WICK_FLOAT && !moves_bytes)
        REFUSE(l, WICK_UNSUPPORTED, "it does not take %s", dtypes[input->dtype].name);
    const resizing *resize = resizing_operands(l, input, false);
    const window over = window_of(l, resize, input);
    expr *data = window_sum(l, &over, input->data.real, &resize->input);
    value *result = new_tensor(l, input->dtype, &resize->output, real_parts(data));
    return resize->rank == 1 ? result : keeping_format(result, input, resize->rank);
}

value *lower_resize_backward(lowering *l) {
    const value *given = tensor_operand(l, "grad_output");
    const resizing *resize = resizing_operands(l, given, true);
    expr *gradient = gradient_operand(l, &resize->output, given->dtype);
    const window over = window_of(l, resize, given);
    expr *data = window_sum(l, &over, gradient, &resize->output);
    value *result = new_tensor(l, given->dtype, &resize->input, real_parts(data));
    const method how = method_of(l);
    const bool keeps_format = resize->rank == 2 ? how != CUBIC : resize->rank == 3 && how == LINEAR;
    return keeps_format ? keeping_format(result, given, resize->rank) : result;
}
