// Softmax and the norms, as reductions with pointwise work around them.
#include "fuse/lower/lower.h"

#include <float.h>

static void require_real_floats(lowering *l, dtype type) {
    if (dtypes[type].kind != WICK_FLOAT)
        REFUSE(l, WICK_INVALID, "it needs real floats, but got %s", dtypes[type].name);
}

value *lower_softmax(lowering *l) {
    const value *input = tensor_operand(l, "input");
    const dtype type =
        flag_operand(l, "half_to_float") ? DTYPE_F32 : dtype_operand(l, input->dtype);
    require_real_floats(l, type);
    const int axis = axis_operand(l, "dim", input->shape.rank);
    const scope over = scope_of_axes(&input->shape, axis, axis + 1);
    expr *x = converted(l, input, type).real;
    if (shape_length(&input->shape) > 0 || (input->shape.rank == 1 && l->call->across_ranks)) {
        expr *shifted = apply2(l, PRIM_sub, x, spread(l, reduce(l, x, &over, WICK_MAX), &over));
        expr *weight = apply1(l, PRIM_exp, shifted);
        expr *sum = reduce(l, weight, &over, WICK_SUM);
        x = l->op == OP_softmax || l->op == OP__softmax
                ? apply2(l, PRIM_mul, weight, spread(l, RECIPE(l, "1 / x", sum), &over))
                : apply2(l, PRIM_sub, shifted, spread(l, apply1(l, PRIM_log, sum), &over));
    }
    return new_tensor(l, type, &input->shape, real_parts(x));
}

// An optional tensor of exactly the shape `expected`, in the compute type of `type`, or NULL.
static expr *parameter(lowering *l, const char *name, dtype type, const shape *expected) {
    if (operand(l, name)->kind == VALUE_NONE) return NULL;
    const value *given = tensor_operand(l, name);
    if (!shape_equal(&given->shape, expected))
        REFUSE(l, WICK_INVALID, "'%s' must have the shape %s, but has %s", name,
               shape_print(expected).text, shape_print(&given->shape).text);
    return converted(l, given, type).real;
}

static expr *scale_and_shift(lowering *l, expr *x, expr *scale, expr *shift) {
    if (scale && shift) return apply3(l, PRIM_fma, x, scale, shift);
    return scale ? apply2(l, PRIM_mul, x, scale) : shift ? apply2(l, PRIM_add, x, shift) : x;
}

static expr *coefficient(lowering *l, const char *name, dtype type, const shape *target) {
    return broadcast(l, numeric_operand(l, name), type, target).real;
}

// The trailing axes that `normalized_shape` names.
static scope trailing_scope(lowering *l, const value *input, shape *out_trailing) {
    require_real_floats(l, input->dtype);
    out_trailing->rank = integers_operand(l, "normalized_shape", out_trailing->size);
    const int first = input->shape.rank - out_trailing->rank;
    if (first < 0 || out_trailing->rank == 0 ||
        memcmp(input->shape.size + first, out_trailing->size,
               out_trailing->rank * sizeof(int64_t)) != 0)
        REFUSE(l, WICK_INVALID, "'normalized_shape' is %s, but the input's shape is %s",
               shape_print(out_trailing).text, shape_print(&input->shape).text);
    return scope_of_axes(&input->shape, first, input->shape.rank);
}

static value *affine(lowering *l, const value *input, expr *x, const shape *trailing) {
    const shape *full = &input->shape;
    expr *weight = stretched(l, parameter(l, "weight", input->dtype, trailing), trailing, full);
    expr *bias = stretched(l, parameter(l, "bias", input->dtype, trailing), trailing, full);
    return new_tensor(l, input->dtype, full, real_parts(scale_and_shift(l, x, weight, bias)));
}

// The dtype of the statistics that the native operators return beside their result.
static dtype statistics_dtype(lowering *l, const value *input) {
    const value *weight = operand(l, "weight");
    const bool widened =
        l->call->device != kDLCPU || (weight->kind == VALUE_TENSOR && weight->dtype == DTYPE_F32);
    return dtype_is_half(input->dtype) && widened ? DTYPE_F32 : input->dtype;
}

static value *with_statistics(lowering *l, value *result, const shape *of, expr *mean,
                              expr *inverse_deviation) {
    const dtype type = statistics_dtype(l, result);
    value *const items[] = {result, new_tensor(l, type, of, real_parts(mean)),
                            new_tensor(l, type, of, real_parts(inverse_deviation))};
    return new_list(l, items, COUNT_OF(items));
}

value *lower_layer_norm(lowering *l) {
    const value *input = tensor_operand(l, "input");
    shape trailing;
    const scope over = trailing_scope(l, input, &trailing);
    const shape rows = scope_result(&over, true);
    expr *mean = reduce_mean(l, input->data.real, &over);
    expr *centred = apply2(l, PRIM_sub, input->data.real, spread(l, mean, &over));
    expr *variance = reduce_mean(l, apply2(l, PRIM_mul, centred, centred), &over);
    // In a nearly constant row, the scale magnifies the mean's rounding error past float32's
    // tolerance. The second pass measures that error, and it is taken out.
    if (input->dtype == DTYPE_F32) {
        expr *error = reduce_mean(l, centred, &over);
        variance = RECIPE(l, "max(x - y * y, 0)", variance, error);
        centred = apply2(l, PRIM_sub, centred, spread(l, error, &over));
    }
    expr *scale = RECIPE(l, "rsqrt(x + y)", variance, coefficient(l, "eps", input->dtype, &rows));
    value *result =
        affine(l, input, apply2(l, PRIM_mul, centred, spread(l, scale, &over)), &trailing);
    return l->op == OP_layer_norm ? result : with_statistics(l, result, &rows, mean, scale);
}

value *lower_rms_norm(lowering *l) {
    const value *input = tensor_operand(l, "input");
    shape trailing;
    const scope over = trailing_scope(l, input, &trailing);
    const shape rows = scope_result(&over, true);
    expr *x = input->data.real;
    expr *eps = operand(l, "eps")->kind == VALUE_NONE
                    ? expr_number(l->pool, x->type, x->type == TYPE_F32 ? FLT_EPSILON : DBL_EPSILON)
                    : coefficient(l, "eps", input->dtype, &rows);
    expr *scale = RECIPE(l, "rsqrt(x + y)", reduce_mean(l, apply2(l, PRIM_mul, x, x), &over), eps);
    value *result = affine(l, input, apply2(l, PRIM_mul, x, spread(l, scale, &over)), &trailing);
    if (l->call->device == kDLCPU)
        strides_of_format(&input->shape, strides_suggested_format(&input->shape, input->strides),
                          result->strides);
    return result;
}

static void update_running(lowering *l, const char *name, const value *input, const shape *channels,
                           expr *observed) {
    expr *running = parameter(l, name, input->dtype, channels);
    if (!running) return;
    expr *blended = RECIPE(l, "x * (1 - z) + y * z", running, observed,
                           coefficient(l, "momentum", input->dtype, channels));
    update_in_place(l, operand(l, name),
                    new_tensor(l, input->dtype, channels, real_parts(blended)));
}

value *lower_batch_norm(lowering *l) {
    const value *input = tensor_operand(l, "input");
    require_real_floats(l, input->dtype);
    if (input->shape.rank < 2) REFUSE(l, WICK_INVALID, "'input' needs at least 2 dimensions");
    const shape channels = {1, {input->shape.size[1]}};
    scope over = scope_of_axes(&input->shape, 0, input->shape.rank);
    over.reduced[1] = false;

    const bool training = flag_operand(l, "training");
    expr *x = input->data.real;
    expr *mean =
        training ? reduce_mean(l, x, &over) : parameter(l, "running_mean", input->dtype, &channels);
    expr *variance = training ? NULL : parameter(l, "running_var", input->dtype, &channels);
    if (!mean || (!training && !variance))
        REFUSE(l, WICK_INVALID, "'running_mean' and 'running_var' must be tensors, not None");
    expr *centred = apply2(l, PRIM_sub, x, spread(l, mean, &over));
    if (training) {
        variance = reduce_mean(l, apply2(l, PRIM_mul, centred, centred), &over);
        update_running(l, "running_mean", input, &channels, mean);
        update_running(l, "running_var", input, &channels,
                       RECIPE(l, "x * (y / (y - 1))", variance, scope_count(l, &over, x->type)));
    }
    expr *inverse =
        RECIPE(l, "rsqrt(x + y)", variance, coefficient(l, "eps", input->dtype, &channels));
    expr *scale =
        scale_and_shift(l, inverse, parameter(l, "weight", input->dtype, &channels), NULL);
    expr *shift = spread(l, parameter(l, "bias", input->dtype, &channels), &over);
    value *result =
        new_tensor(l, input->dtype, &input->shape,
                   real_parts(scale_and_shift(l, centred, spread(l, scale, &over), shift)));
    strides_of_format(&input->shape, strides_suggested_format(&input->shape, input->strides),
                      result->strides);
    if (l->op == OP_batch_norm) return result;
    if (training || l->call->device != kDLCPU)
        return with_statistics(l, result, &channels, mean, inverse);
    expr *nothing = expr_number(l->pool, x->type, 0);
    return with_statistics(l, result, &(shape){1, {0}}, nothing, nothing);
}
