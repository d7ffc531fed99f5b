// The backward forms of softmax and the norms. Those of the activations are rows of ops.def.
#include "compiler/fuse/lower/lower.h"

static expr *upstream_of(lowering *l, const value *like) {
    require_real_floats(l, like->dtype);
    tensor_operand(l, "grad_output");
    return optional_tensor(l, "grad_output", like->dtype, &like->shape);
}

value *lower_softmax_backward(lowering *l) {
    const value *output = tensor_operand(l, "output");
    const int axis = axis_operand(l, "dim", output->shape.rank);
    const scope over = scope_of_axes(&output->shape, axis, axis + 1);
    expr *upstream = upstream_of(l, output), *y = output->data.real;
    const bool is_log = l->op == OP__log_softmax_backward_data;
    expr *sum = reduce(l, is_log ? upstream : apply2(l, PRIM_mul, upstream, y), &over, WICK_SUM);
    expr *gradient =
        RECIPE(l, is_log ? "x - exp(y) * z" : "y * (x - z)", upstream, y, spread(l, sum, &over));
    // Only a GPU's softmax can widen as it goes, and its gradient then narrows again.
    const dtype original = dtype_from_scalar_type(integer_operand(l, "input_dtype"));
    const bool narrows = original == DTYPE_F16 && output->dtype == DTYPE_F32;
    return new_tensor(l, narrows ? original : output->dtype, &output->shape, real_parts(gradient));
}

// A tensor with a number for each result of `over`, in any shape.
static expr *statistic(lowering *l, const char *name, dtype type, const scope *over) {
    const shape kept = scope_result(over, false);
    return reshaped_tensor(l, name, type, &kept);
}

// All three are always there. One that `output_mask` leaves out is no result, and costs nothing.
static value *with_affine_gradients(lowering *l, value *of_input, const shape *affine,
                                    expr *of_weight, expr *of_bias) {
    const value *weight = operand(l, "weight");
    const dtype type = weight->kind == VALUE_TENSOR ? weight->dtype : of_input->dtype;
    const compute_type own = type_of_dtype(type);
    value *const items[] = {
        of_input, new_tensor(l, type, affine, real_parts(expr_cast(l->pool, of_weight, own))),
        new_tensor(l, type, affine, real_parts(expr_cast(l->pool, of_bias, own)))};
    return new_list(l, items, COUNT_OF(items));
}

// At each of the row's elements. A GPU's threads all wait for it, so the host does the division.
static expr *mean_of_row(lowering *l, expr *source, const scope *row) {
    expr *sum = reduce(l, source, row, WICK_SUM);
    return spread(l, RECIPE(l, "x * (1 / y)", sum, scope_count(l, row, source->type)), row);
}

value *lower_layer_norm_backward(lowering *l) {
    const value *input = tensor_operand(l, "input");
    const dtype type = input->dtype;
    shape trailing;
    const scope row = trailing_scope(l, input, &trailing);
    const scope column = scope_of_axes(&input->shape, 0, input->shape.rank - trailing.rank);
    expr *upstream = upstream_of(l, input);
    expr *scale = spread(l, statistic(l, "rstd", type, &row), &row);
    expr *normal = RECIPE(l, "(x - y) * z", input->data.real,
                          spread(l, statistic(l, "mean", type, &row), &row), scale);
    expr *weight =
        stretched(l, optional_tensor(l, "weight", type, &trailing), &trailing, &input->shape);
    expr *weighted = weight ? apply2(l, PRIM_mul, upstream, weight) : upstream;
    expr *shift = mean_of_row(l, weighted, &row);
    expr *slope = mean_of_row(l, apply2(l, PRIM_mul, weighted, normal), &row);
    expr *centred = RECIPE(l, "fma(-z, w, x - y)", weighted, shift, normal, slope);
    value *of_input =
        new_tensor(l, type, &input->shape, real_parts(apply2(l, PRIM_mul, centred, scale)));
    return with_affine_gradients(
        l, of_input, &trailing, reduce(l, apply2(l, PRIM_mul, upstream, normal), &column, WICK_SUM),
        reduce(l, upstream, &column, WICK_SUM));
}

value *lower_batch_norm_backward(lowering *l) {
    const value *input = tensor_operand(l, "input");
    const dtype type = input->dtype;
    shape channels;
    const scope over = channel_scope(l, input, &channels);
    const bool training = flag_operand(l, "train");
    expr *upstream = upstream_of(l, input);
    expr *mean = statistic(l, training ? "save_mean" : "running_mean", type, &over);
    expr *inverse = training ? statistic(l, "save_invstd", type, &over)
                             : RECIPE(l, "rsqrt(x + y)", statistic(l, "running_var", type, &over),
                                      coefficient(l, "eps", type, &channels));
    expr *centred = apply2(l, PRIM_sub, input->data.real, spread(l, mean, &over));
    expr *of_bias = reduce(l, upstream, &over, WICK_SUM);
    expr *of_weight = apply2(
        l, PRIM_mul, reduce(l, apply2(l, PRIM_mul, upstream, centred), &over, WICK_SUM), inverse);

    expr *gradient = upstream;
    if (training) {
        expr *count = scope_count(l, &over, upstream->type);
        expr *shift = spread(l, apply2(l, PRIM_div, of_bias, count), &over);
        expr *slope = spread(l, RECIPE(l, "x * y / z", of_weight, inverse, count), &over);
        gradient = RECIPE(l, "fma(-z, w, x - y)", upstream, shift, centred, slope);
    }
    expr *weight = optional_tensor(l, "weight", type, &channels);
    expr *scale = spread(l, weight ? apply2(l, PRIM_mul, inverse, weight) : inverse, &over);
    value *of_input =
        new_tensor(l, type, &input->shape, real_parts(apply2(l, PRIM_mul, gradient, scale)));
    strides_of_format(&input->shape, strides_suggested_format(&input->shape, input->strides),
                      of_input->strides);
    return with_affine_gradients(l, of_input, &channels, of_weight, of_bias);
}
