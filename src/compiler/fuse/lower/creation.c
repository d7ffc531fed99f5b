// New tensors: constants and ranges.
#include "compiler/fuse/lower/lower.h"

#include <math.h>

value *blank_tensor(lowering *l, dtype if_none) {
    if (op_find_parameter(l->op, "input", strlen("input")) >= 0) {
        const value *like = tensor_operand(l, "input");
        value *result = new_tensor(l, dtype_operand(l, like->dtype), &like->shape, (parts){0});
        strides_preserved(&like->shape, like->strides, result->strides);
        return result;
    }
    shape size = {0};
    if (l->op != OP_scalar_tensor) size.rank = integers_operand(l, "size", size.size);
    return new_tensor(l, dtype_operand(l, if_none), &size, (parts){0});
}

value *lower_full(lowering *l) {
    const bool is_ones = l->op == OP_ones || l->op == OP_ones_like;
    const value *fill =
        is_ones || l->op == OP_zeros || l->op == OP_zeros_like
            ? new_number(l, DTYPE_F64, real_parts(expr_number(l->pool, TYPE_F64, is_ones)))
            : numeric_operand(l, "fill_value");
    value *result =
        blank_tensor(l, l->op == OP_full ? dtype_default(dtypes[fill->dtype].kind) : DTYPE_F32);
    result->data = broadcast(l, fill, result->dtype, &result->shape);
    if (dtypes[result->dtype].kind == WICK_FLOAT)
        result->data.real = narrowed(l, result->data.real, result->dtype);
    return result;
}

static int64_t range_length(lowering *l, value *const *bounds, bool of_integers) {
    double reals[3];
    for (int i = 0; i < 3; i++) reals[i] = static_real(l, bounds[i], "a range's bound or step");
    // Doubles cannot tell large integers apart, but they can hold a difference that is in range.
    double distance = reals[1] - reals[0];
    if (of_integers && fabs(distance) < 0x1p62)
        distance =
            (double)(static_integer(l, bounds[1], "end") - static_integer(l, bounds[0], "start"));
    const double steps = distance / reals[2];
    if (reals[2] == 0 || !(steps >= 0))
        REFUSE(l, WICK_INVALID, "a step of %g does not lead from %g to %g", reals[2], reals[0],
               reals[1]);
    if (steps > (double)SHAPE_MAX_LENGTH) REFUSE(l, WICK_LIMIT, "the range has over 2^48 elements");
    return (int64_t)ceil(steps);
}

value *lower_arange(lowering *l) {
    value *bounds[] = {operand(l, "start"), operand(l, "end"), operand(l, "step")};
    if (bounds[1]->kind == VALUE_NONE) {
        bounds[1] = bounds[0];
        bounds[0] = new_number(l, DTYPE_I64, real_parts(expr_number(l->pool, TYPE_I64, 0)));
    }
    for (int i = 0; i < 3; i++) require_numeric(l, bounds[i], "a range's bound or step");
    const bool of_integers = dtypes[result_dtype(bounds, 3)].kind <= WICK_INT;
    if (!of_integers && dtypes[dtype_operand(l, DTYPE_F32)].kind <= WICK_INT)
        REFUSE(l, WICK_UNSUPPORTED, "a range of integers needs integer bounds");
    const shape size = {1, {range_length(l, bounds, of_integers)}};
    const dtype exact = of_integers ? DTYPE_I64 : DTYPE_F64;
    expr *index = expr_cast(l->pool, expr_index(l->pool, size.size[0]), type_of_dtype(exact));
    expr *terms = RECIPE(l, "x + y * z", converted(l, bounds[0], exact).real,
                         converted(l, bounds[2], exact).real, index);
    const dtype type = dtype_operand(l, of_integers ? DTYPE_I64 : DTYPE_F32);
    parts data = converted(l, new_tensor(l, exact, &size, real_parts(terms)), type);
    if (dtype_is_half(type)) data.real = narrowed(l, data.real, type);
    return new_tensor(l, type, &size, data);
}
