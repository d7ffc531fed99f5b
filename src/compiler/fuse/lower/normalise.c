// Softmax and the norms, as reductions with pointwise work around them.
#include "compiler/fuse/lower/moments.h"

#include <float.h>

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

static expr *scale_and_shift(lowering *l, expr *x, expr *scale, expr *shift) {
    if (scale && shift) return apply3(l, PRIM_fma, x, scale, shift);
    return scale ? apply2(l, PRIM_mul, x, scale) : shift ? apply2(l, PRIM_add, x, shift) : x;
}

scope trailing_scope(lowering *l, const value *input, shape *out_trailing) {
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
    expr *weight =
        stretched(l, optional_tensor(l, "weight", input->dtype, trailing), trailing, full);
    expr *bias = stretched(l, optional_tensor(l, "bias", input->dtype, trailing), trailing, full);
    return new_tensor(l, input->dtype, full, real_parts(scale_and_shift(l, x, weight, bias)));
}

// The dtype of the statistics that the native operators return beside their result.
static dtype statistics_dtype(lowering *l, const value *input) {
    bool widened = l->call->target->eager.widens_statistics;
    for (int i = 1; i < l->node->operand_count; i++)
        widened |= l->operands[i]->kind == VALUE_TENSOR && l->operands[i]->dtype == DTYPE_F32;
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
    const double epsilon = x->type == TYPE_F32 ? FLT_EPSILON : DBL_EPSILON;
    expr *eps = coefficient_or(l, "eps", input->dtype, &rows, epsilon);
    expr *scale = RECIPE(l, "rsqrt(x + y)", reduce_mean(l, apply2(l, PRIM_mul, x, x), &over), eps);
    value *result = affine(l, input, apply2(l, PRIM_mul, x, spread(l, scale, &over)), &trailing);
    if (l->call->target->eager.rms_norm_keeps_format)
        strides_of_format(&input->shape, strides_suggested_format(&input->shape, input->strides),
                          result->strides);
    return result;
}

scope channel_scope(lowering *l, const value *input, shape *out_channels) {
    require_real_floats(l, input->dtype);
    if (input->shape.rank < 2) REFUSE(l, WICK_INVALID, "'input' needs at least 2 dimensions");
    *out_channels = (shape){1, {input->shape.size[1]}};
    scope over = scope_of_axes(&input->shape, 0, input->shape.rank);
    over.reduced[1] = false;
    return over;
}

// Gives the running statistic's new value. With no `observed`, that is the old one.
static value *update_running(lowering *l, const char *name, const value *input,
                             const shape *channels, expr *observed) {
    value *given = operand(l, name);
    expr *running = optional_tensor(l, name, input->dtype, channels);
    if (!running) return given;
    if (observed)
        running = RECIPE(l, "x * (1 - z) + y * z", running, observed,
                         coefficient(l, "momentum", input->dtype, channels));
    const value *blended = new_tensor(l, input->dtype, channels, real_parts(running));
    if (observed && l->op != OP__native_batch_norm_legit_functional) {
        expr *stored = narrowed(l, converted(l, blended, given->dtype).real, given->dtype);
        update_in_place(l, given, new_tensor(l, given->dtype, channels, real_parts(stored)));
    }
    return new_tensor(l, given->dtype, channels, converted(l, blended, given->dtype));
}

value *lower_batch_norm(lowering *l) {
    const value *input = tensor_operand(l, "input");
    const dtype type = input->dtype;
    shape channels;
    const scope over = channel_scope(l, input, &channels);
    const bool training = flag_operand(l, "training");
    if (training && l->op == OP_batch_norm && shape_length(&input->shape) == channels.size[0] &&
        channels.size[0] > 0)
        REFUSE(l, WICK_INVALID, "training needs more than one value for each channel");
    const moments of = training ? moments_of(l, input->data.real, &over, dtype_is_half(type))
                                : (moments){optional_tensor(l, "running_mean", type, &channels),
                                            optional_tensor(l, "running_var", type, &channels)};
    if (!of.mean || !of.variance)
        REFUSE(l, WICK_INVALID, "'running_mean' and 'running_var' must be tensors, not None");
    expr *unbiased =
        RECIPE(l, "x * (y / (y - 1))", of.variance, scope_count(l, &over, of.variance->type));
    value *new_mean =
        update_running(l, "running_mean", input, &channels, training ? of.mean : NULL);
    value *new_variance =
        update_running(l, "running_var", input, &channels, training ? unbiased : NULL);

    expr *centred = apply2(l, PRIM_sub, input->data.real, spread(l, of.mean, &over));
    expr *inverse = RECIPE(l, "rsqrt(x + y)", of.variance, coefficient(l, "eps", type, &channels));
    expr *scale = scale_and_shift(l, inverse, optional_tensor(l, "weight", type, &channels), NULL);
    expr *shift = spread(l, optional_tensor(l, "bias", type, &channels), &over);
    value *result =
        new_tensor(l, type, &input->shape,
                   real_parts(scale_and_shift(l, centred, spread(l, scale, &over), shift)));
    strides_of_format(&input->shape, strides_suggested_format(&input->shape, input->strides),
                      result->strides);
    if (l->op == OP_batch_norm) return result;

    expr *nothing = expr_number(l->pool, inverse->type, 0);
    value *three = training || l->call->target->eager.inference_statistics
                       ? with_statistics(l, result, &channels, of.mean, inverse)
                       : with_statistics(l, result, &(shape){1, {0}}, nothing, nothing);
    if (l->op == OP_native_batch_norm) return three;
    value *const five[] = {result, three->items[1], three->items[2], new_mean, new_variance};
    return new_list(l, five, COUNT_OF(five));
}
