// The reducing operators, over axes, a tensor or the whole list.
#include "compiler/fuse/lower/lower.h"

#include <math.h>

scope scope_operand(lowering *l, const value *input) {
    scope over = scope_of_axes(&input->shape, 0, WICK_MAX_RANK);
    over.whole_list = op_has(l->op, TRAIT_LIST_WIDE);
    if (operand(l, "dim")->kind == VALUE_NONE) return over;
    bool named[WICK_MAX_RANK] = {0};
    // An empty list means every axis, except to `any` and `all`.
    if (axes_operand(l, input->shape.rank, named) > 0 || l->op == OP_any || l->op == OP_all)
        memcpy(over.reduced, named, sizeof named);
    return over;
}

value *reduced_tensor(lowering *l, dtype type, const scope *over, parts data) {
    const shape result = scope_result(over, flag_operand(l, "keepdim"));
    return new_tensor(l, type, &result, data);
}

void require_floating(lowering *l, dtype type) {
    if (dtypes[type].kind < WICK_FLOAT)
        REFUSE(l, WICK_INVALID, "it needs floats, but got %s", dtypes[type].name);
}

static const value *real_input(lowering *l) {
    const value *input = numeric_operand(l, "input");
    if (is_complex(input->dtype)) REFUSE(l, WICK_UNSUPPORTED, "it does not take complex numbers");
    return input;
}

value *lower_sum(lowering *l) {
    const value *input = l->op == OP_prod ? real_input(l) : numeric_operand(l, "input");
    const dtype type =
        dtype_operand(l, dtypes[input->dtype].kind < WICK_FLOAT ? DTYPE_I64 : input->dtype);
    const wick_reduction reduction = l->op == OP_prod ? WICK_PRODUCT : WICK_SUM;
    if (l->op == OP_prod && is_complex(type))
        REFUSE(l, WICK_UNSUPPORTED, "it does not take complex numbers");
    const scope over = scope_operand(l, input);
    parts data = converted(l, input, type);
    data.real = reduce(l, data.real, &over, reduction);
    if (data.imaginary) data.imaginary = reduce(l, data.imaginary, &over, reduction);
    if (dtypes[type].kind < WICK_FLOAT) data.real = narrowed(l, data.real, type);
    return reduced_tensor(l, type, &over, data);
}

value *lower_mean(lowering *l) {
    const value *input = numeric_operand(l, "input");
    const dtype type = dtype_operand(l, input->dtype);
    require_floating(l, type);
    const scope over = scope_operand(l, input);
    parts data = converted(l, input, type);
    data.real = reduce_mean(l, data.real, &over);
    if (data.imaginary) data.imaginary = reduce_mean(l, data.imaginary, &over);
    return reduced_tensor(l, type, &over, data);
}

value *lower_vecdot(lowering *l) {
    const value *x = tensor_operand(l, "x"), *y = tensor_operand(l, "y");
    require_floating(l, x->dtype);
    if (x->dtype != y->dtype)
        REFUSE(l, WICK_INVALID, "'x' is %s, but 'y' is %s", dtypes[x->dtype].name,
               dtypes[y->dtype].name);
    if (is_complex(x->dtype)) REFUSE(l, WICK_UNSUPPORTED, "it does not take complex numbers");
    shape both = x->shape;
    // Eager does not broadcast two vectors.
    const bool are_vectors = x->shape.rank == 1 && y->shape.rank == 1;
    if (are_vectors ? !shape_equal(&both, &y->shape) : !shape_broadcast(&both, &y->shape))
        refuse_shape(l, y, "y", &x->shape);
    if (!shape_is_valid(&both)) REFUSE(l, WICK_LIMIT, "it has too many terms");
    const int axis = axis_operand(l, "dim", both.rank);
    const scope over = scope_of_axes(&both, axis, axis + 1);
    expr *terms = apply2(l, PRIM_mul, broadcast(l, x, x->dtype, &both).real,
                         broadcast(l, y, x->dtype, &both).real);
    return reduced_tensor(l, x->dtype, &over, real_parts(reduce(l, terms, &over, WICK_SUM)));
}

static wick_reduction extreme_of(op_code op) {
    const bool largest = op == OP_amax || op == OP_max || op == OP_argmax || op == OP_total_max;
    return largest ? WICK_MAX : WICK_MIN;
}

value *lower_extreme(lowering *l) {
    const value *input = real_input(l);
    const scope over = scope_operand(l, input);
    return reduced_tensor(l, input->dtype, &over,
                          real_parts(reduce(l, input->data.real, &over, extreme_of(l->op))));
}

// The first index that holds the extreme, where NaN is the most extreme.
value *lower_arg_extreme(lowering *l) {
    const value *input = real_input(l);
    if (input->dtype == DTYPE_BOOL && (l->op == OP_argmax || l->op == OP_argmin))
        REFUSE(l, WICK_INVALID, "it does not take bool");
    if (operand(l, "dim")->kind == VALUE_LIST) REFUSE(l, WICK_INVALID, "'dim' must be an integer");
    const scope over = scope_operand(l, input);
    shape along = input->shape;
    for (int d = 0; d < along.rank; d++)
        if (!over.reduced[d]) along.size[d] = 1;
    expr *index = stretched(l, expr_index(l->pool, shape_length(&along)), &along, &input->shape);

    expr *x = dtype_is_half(input->dtype) ? narrowed(l, input->data.real, input->dtype)
                                          : input->data.real;
    expr *extreme = spread(l, reduce(l, x, &over, extreme_of(l->op)), &over);
    expr *candidate = RECIPE(l, "x == y | x != x ? z : w", x, extreme, index,
                             expr_integer(l->pool, TYPE_I64, INT64_MAX));
    return reduced_tensor(l, DTYPE_I64, &over, real_parts(reduce(l, candidate, &over, WICK_MIN)));
}

value *lower_max_or_min(lowering *l) {
    value *input = operand(l, "input"), *dim = operand(l, "dim"), *other = operand(l, "other");
    const value *third = operand(l, "keepdim");
    const bool is_second = dim->kind == VALUE_TENSOR || input->kind == VALUE_NUMBER;
    const bool has_both = dim->kind != VALUE_NONE && other->kind != VALUE_NONE;
    if (has_both || (is_second && (third->kind == VALUE_TENSOR || third->dtype != DTYPE_BOOL)))
        REFUSE(l, WICK_INVALID, "it compares only two values at a time");
    if (is_second && dim->kind != VALUE_NONE) other = dim;
    if (other->kind != VALUE_NONE)
        return apply_pointwise(l, l->op == OP_max ? OP_maximum : OP_minimum,
                               (value *const[]){input, other});
    value *values = lower_extreme(l);
    if (dim->kind == VALUE_NONE) return values;
    return new_list(l, (value *const[]){values, lower_arg_extreme(l)}, 2);
}

value *lower_any_or_all(lowering *l) {
    const value *input = numeric_operand(l, "input");
    const scope over = scope_operand(l, input);
    expr *truth = converted(l, input, DTYPE_BOOL).real;
    if (shape_length(&input->shape) == 0 && !l->call->across_ranks)
        truth = expr_number(l->pool, TYPE_I32, l->op == OP_all);
    else
        truth = RECIPE(l, "x > 0", reduce(l, truth, &over, l->op == OP_any ? WICK_MAX : WICK_MIN));
    return reduced_tensor(l, input->dtype == DTYPE_U8 ? DTYPE_U8 : DTYPE_BOOL, &over,
                          real_parts(truth));
}

static expr *norm_of(lowering *l, parts x, const value *order, const scope *over) {
    const bool is_default = order->kind == VALUE_NONE || is_string(order, "fro");
    const double p = is_default ? 2 : static_real(l, order, "the norm's order");
    const shape kept = scope_result(over, false);
    if (p == 2) {
        expr *square = RECIPE(l, x.imaginary ? "x * x + y * y" : "x * x", x.real, x.imaginary);
        return apply1(l, PRIM_sqrt, reduce(l, square, over, WICK_SUM));
    }
    expr *size = RECIPE(l, x.imaginary ? "hypot(x, y)" : "abs(x)", x.real, x.imaginary);
    if (isinf(p)) {
        expr *extreme = reduce(l, size, over, p > 0 ? WICK_MAX : WICK_MIN);
        return RECIPE(l, "max(x, 0)", extreme); // For a list with no elements.
    }
    if (p < 0 && l->op == OP_vector_norm && shape_length(&over->source) == 0 &&
        shape_length(&kept) > 0)
        REFUSE(l, WICK_INVALID, "there are no elements to take a norm of negative order of");
    if (p == 0) return reduce(l, RECIPE(l, "x != 0 ? 1 : 0", size), over, WICK_SUM);
    if (p == 1) return reduce(l, size, over, WICK_SUM);
    expr *power = expr_cast(l->pool, order->data.real, size->type);
    return RECIPE(l, "pow(x, 1 / y)", reduce(l, apply2(l, PRIM_pow, size, power), over, WICK_SUM),
                  power);
}

value *lower_norm(lowering *l) {
    const value *input = numeric_operand(l, "input");
    const dtype type = dtype_operand(l, input->dtype);
    require_floating(l, type);
    if (l->op == OP_vector_norm && dtype_promote(input->dtype, type) != type)
        REFUSE(l, WICK_INVALID, "'dtype' is %s, which is narrower than the input's %s",
               dtypes[type].name, dtypes[input->dtype].name);
    const scope over = scope_operand(l, input);
    expr *norm = norm_of(l, converted(l, input, type), l->operands[1], &over);
    return reduced_tensor(l, dtype_real_part(type), &over, real_parts(norm));
}

value *lower_logsumexp(lowering *l) {
    const value *input = real_input(l);
    const dtype type = dtypes[input->dtype].kind == WICK_FLOAT ? input->dtype : DTYPE_F32;
    const scope over = scope_operand(l, input);
    expr *x = converted(l, input, type).real;
    expr *shift = expr_number(l->pool, x->type, 0);
    if (shape_length(&input->shape) > 0 || l->call->across_ranks)
        shift = reduce(l, x, &over, WICK_MAX);
    expr *sum = reduce(l, RECIPE(l, "exp(x - y)", x, spread(l, shift, &over)), &over, WICK_SUM);
    expr *result = RECIPE(l, "abs(y) == inf ? y : log(x) + y", sum, shift);
    return reduced_tensor(l, type, &over, real_parts(result));
}
