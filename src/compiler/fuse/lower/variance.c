// Variances and standard deviations. They take two passes, the second about the mean, since a sum
// of plain squares would cancel.
#include "compiler/fuse/lower/moments.h"

// Where eager accumulates float32 in double precision, nothing overflows or underflows
// before the result does. Scaling by a power of two gives that range, and changes no other bit.
// Every position of a list must make the same totals, so there the dtype has no say.
static bool is_scaled(const lowering *l, const value *input) {
    const dtype type = dtype_real_part(input->dtype);
    return l->call->target->eager.variance_in_double &&
           (type == DTYPE_F32 || type == DTYPE_BF16 || op_has(l->op, TRAIT_LIST_WIDE) ||
            l->call->across_ranks);
}

// Brings the sum of the magnitudes to about 1.
static expr *scale_of(lowering *l, parts x, const scope *over) {
    expr *size = RECIPE(l, x.imaginary ? "abs(x) + abs(y)" : "abs(x)", x.real, x.imaginary);
    return RECIPE(l, "1 / min(max(binade(x), y), 1 / y)", reduce(l, size, over, WICK_SUM),
                  expr_number(l->pool, size->type, 0x1p-126));
}

static expr *mean_of(lowering *l, expr *x, const scope *over, bool scaled) {
    if (!scaled) return reduce_mean(l, x, over);
    // If the sum overflows, another of smaller terms stands in. That one would lose tiny values.
    expr *shrink = expr_number(l->pool, x->type, 0x1p-32);
    expr *plain = reduce_mean(l, x, over);
    expr *shrunk = reduce_mean(l, apply2(l, PRIM_mul, x, shrink), over);
    return RECIPE(l, "abs(x) < inf ? x : y / z", plain, shrunk, shrink);
}

static expr *squared_deviation(lowering *l, expr *x, expr *mean, expr *scale, const scope *over) {
    if (!scale) return RECIPE(l, "square(x - y)", x, spread(l, mean, over));
    return RECIPE(l, "square(fma(x, y, z))", x, spread(l, scale, over),
                  spread(l, RECIPE(l, "-x * y", mean, scale), over));
}

static expr *degrees_of_freedom(lowering *l, dtype type, expr *count, const scope *over) {
    // `unbiased` is a correction of 1 or 0.
    const char *name = operand(l, "correction")->kind == VALUE_NONE ? "unbiased" : "correction";
    expr *correction = coefficient_or(l, name, type, &(shape){0}, 1);
    const shape kept = scope_result(over, false);
    return stretched(l, RECIPE(l, "max(x - y, 0)", count, correction), &(shape){0}, &kept);
}

void place_unbiased_flag(lowering *l) {
    value *second = l->operands[1];
    if (second->kind != VALUE_NUMBER || second->dtype != DTYPE_BOOL) return;
    l->operands[1] = l->operands[2];
    l->operands[2] = second;
}

static value *with_mean(lowering *l, const value *input, const scope *over, expr *result,
                        parts mean) {
    value *first = reduced_tensor(l, dtype_real_part(input->dtype), over, real_parts(result));
    if (l->op != OP_var_mean) return first;
    return new_list(l, (value *const[]){first, reduced_tensor(l, input->dtype, over, mean)}, 2);
}

// Gives NULL unless the rows lie in memory as short runs. Double precision gives the range that
// scaling would.
static value *variance_by_runs(lowering *l, const value *input, const scope *over, bool scaled) {
    const compute_type own = input->data.real->type;
    expr *x = expr_cast(l->pool, input->data.real, scaled ? TYPE_F64 : own);
    const moments of =
        moments_by_runs(l, x, over, x->type == TYPE_F32 && dtype_is_half(x->storage));
    if (!of.mean) return NULL;
    expr *count = scope_count(l, over, x->type);
    expr *freedom = degrees_of_freedom(l, scaled ? DTYPE_F64 : input->dtype, count, over);
    expr *variance = RECIPE(l, l->op == OP_std ? "sqrt(x * (y / z))" : "x * (y / z)", of.variance,
                            count, freedom);
    return with_mean(l, input, over, expr_cast(l->pool, variance, own),
                     real_parts(expr_cast(l->pool, of.mean, own)));
}

value *lower_variance(lowering *l) {
    const value *input = numeric_operand(l, "input");
    require_floating(l, input->dtype);
    if (!op_has(l->op, TRAIT_LIST_WIDE)) place_unbiased_flag(l);
    const dtype type = dtype_real_part(input->dtype);
    const scope over = scope_operand(l, input);
    const parts x = input->data;
    const bool scaled = is_scaled(l, input);
    value *by_runs = x.imaginary ? NULL : variance_by_runs(l, input, &over, scaled);
    if (by_runs) return by_runs;
    parts mean = real_parts(mean_of(l, x.real, &over, scaled));
    if (x.imaginary) mean.imaginary = mean_of(l, x.imaginary, &over, scaled);
    expr *scale = scaled ? scale_of(l, x, &over) : NULL;
    expr *count = scope_count(l, &over, x.real->type);
    expr *square = squared_deviation(l, x.real, mean.real, scale, &over);
    if (x.imaginary)
        square = apply2(l, PRIM_add,
                        squared_deviation(l, x.imaginary, mean.imaginary, scale, &over), square);

    expr *divisor = degrees_of_freedom(l, type, count, &over);
    expr *variance = apply2(l, PRIM_div, reduce(l, square, &over, WICK_SUM), divisor);
    if (l->op == OP_std || l->op == OP_total_std)
        variance = RECIPE(l, scale ? "sqrt(x) / y" : "sqrt(x)", variance, scale);
    else if (scale)
        variance = RECIPE(l, "x / y / y", variance, scale);
    return with_mean(l, input, &over, variance, mean);
}
