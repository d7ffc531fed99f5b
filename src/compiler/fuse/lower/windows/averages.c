// Average pools, sliding and adaptive.
#include "compiler/fuse/lower/windows/pooling.h"

static pooling *average_operands(lowering *l, const value *input, const char *source) {
    const int rank = spatial_rank(l);
    if (dtypes[input->dtype].kind != WICK_FLOAT)
        REFUSE(l, WICK_UNSUPPORTED, "it takes only floats");
    pooling *pool = pooling_operands(l, &input->shape, rank, spatial_operand(l, source, rank));
    for (int d = 0; d < pool->rank && pool->rank == 3; d++)
        if (pool->axes[d].kernel > pool->axes[d].in)
            REFUSE(l, WICK_INVALID, "'kernel_size' is larger than the input");
    return pool;
}

// NULL if none is given.
static expr *given_divisor(lowering *l, compute_type type) {
    if (operand(l, "divisor_override")->kind == VALUE_NONE) return NULL;
    const int64_t divisor = integer_operand(l, "divisor_override");
    if (divisor == 0) REFUSE(l, WICK_INVALID, "'divisor_override' must not be 0");
    return expr_cast(l->pool, expr_known(l->pool, divisor), type);
}

// The product of the windows' sizes along the axes that have no weights.
static expr *count_of(lowering *l, const pooling *pool, compute_type type) {
    const window over = pool_window(pool);
    expr *count = expr_number(l->pool, type, 1);
    for (int d = 0; d < pool->rank; d++) {
        if (pool->axes[d].has_weights) continue;
        expr *at = coordinate_on(l, &pool->output, pool->output.rank - pool->rank + d);
        expr *size = window_size(l, &pool->axes[d], expr_cast(l->pool, at, over.axes[d].type));
        count = apply2(l, PRIM_mul, count, expr_cast(l->pool, size, type));
    }
    return count;
}

static value *laid_out(const lowering *l, value *result, const value *input) {
    return spatial_rank(l) == 3 ? result : keeping_format(result, input, spatial_rank(l));
}

value *lower_avg_pool(lowering *l) {
    const value *input = spatial_operand(l, "input", spatial_rank(l));
    const pooling *pool = average_operands(l, input, "input");
    const compute_type type = type_of_dtype(input->dtype);
    expr *divisor = given_divisor(l, type), *average = expr_number(l->pool, type, 0);
    if (shape_length(&pool->output) > 0) {
        const window over = pool_window(pool);
        expr *sum = window_sum(l, &over, input->data.real, &input->shape);
        average = apply2(l, PRIM_div, sum, divisor ? divisor : count_of(l, pool, type));
    }
    return laid_out(l, new_tensor(l, input->dtype, &pool->output, real_parts(average)), input);
}

value *lower_avg_pool_backward(lowering *l) {
    const value *input = spatial_operand(l, "input", spatial_rank(l));
    pooling *pool = average_operands(l, input, "grad_output");
    expr *gradient = gradient_operand(l, &pool->output, input->dtype);
    expr *divisor = given_divisor(l, gradient->type);
    for (pool_axis *axis = pool->axes; axis < pool->axes + pool->rank; axis++) {
        axis->has_weights = !divisor && !has_equal_windows(axis);
        axis->weight_type = gradient->type;
    }
    const window over = pool_backward_window(pool);
    expr *sum = window_sum(l, &over, gradient, &pool->output);
    expr *scaled =
        RECIPE(l, "x * (1 / y)", sum, divisor ? divisor : count_of(l, pool, gradient->type));
    return laid_out(l, new_tensor(l, input->dtype, &input->shape, real_parts(scaled)), input);
}
