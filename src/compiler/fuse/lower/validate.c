// The numbers that eager PyTorch refuses as an operator's arguments.
#include "compiler/fuse/lower/lower.h"

#include <math.h>

// What eager converts a number to, with an error if it does not fit. That may be the tensor's
// dtype, or the type that its kernel computes in, which for a half is float32. For a
// coefficient and for a threshold, the target's eager_rules say which.
typedef enum holder { DTYPE, COMPUTE, COEFFICIENT, THRESHOLD } holder;

static const struct conversion {
    op_code op;
    holder holder;
    const char *parameter;
} conversions[] = {
    {OP_add, COEFFICIENT, "alpha"},
    {OP_sub, COEFFICIENT, "alpha"},
    {OP_rsub, COEFFICIENT, "alpha"},
    {OP_pow, DTYPE, "exponent"},
    {OP_addcmul, COMPUTE, "value"},
    {OP_addcdiv, COMPUTE, "value"},
    {OP_lerp, COMPUTE, "weight"},
    {OP_clamp, COEFFICIENT, "min"},
    {OP_clamp, COEFFICIENT, "max"},
    {OP_clamp_min, COEFFICIENT, "min"},
    {OP_clamp_max, COEFFICIENT, "max"},
    {OP_where, DTYPE, "input"},
    {OP_where, DTYPE, "other"},
    {OP_masked_fill, DTYPE, "value"},
    {OP_logit, COEFFICIENT, "eps"},
    {OP_leaky_relu, COMPUTE, "negative_slope"},
    {OP_threshold, THRESHOLD, "threshold"},
    {OP_threshold, DTYPE, "value"},
    {OP_hardtanh, COEFFICIENT, "min_val"},
    {OP_hardtanh, COEFFICIENT, "max_val"},
    {OP_hardshrink, DTYPE, "lambd"},
    {OP_softshrink, DTYPE, "lambd"},
    {OP_softplus, COMPUTE, "beta"},
    {OP_softplus, COMPUTE, "threshold"},
    {OP_elu, COMPUTE, "alpha"},
    {OP_celu, COMPUTE, "alpha"},
    {OP_threshold_backward, THRESHOLD, "threshold"},
    {OP_fill, DTYPE, "value"},
    {OP_full, DTYPE, "fill_value"},
    {OP_full_like, DTYPE, "fill_value"},
    {OP_scalar_tensor, DTYPE, "fill_value"},
    {OP_constant_pad_nd, DTYPE, "value"},
    {OP_index_put, DTYPE, "values"},
    {OP_index_add, DTYPE, "alpha"},
    {OP_index_fill, DTYPE, "value"},
    {OP_scatter, DTYPE, "src"},
};

// A recipe on the named numbers, as doubles, that must hold.
static const struct condition {
    op_code op;
    const char *x, *y, *holds, *fault;
} conditions[] = {
    {OP_hardtanh, "min_val", "max_val", "x <= y | x != x | y != y", "'min_val' is above 'max_val'"},
    {OP_softshrink, "lambd", NULL, "x >= 0 & x < inf", "'lambd' must be finite, and not negative"},
    {OP_celu, "alpha", NULL, "x != 0", "'alpha' is 0"},
    {OP_leaky_relu_backward, "negative_slope", "self_is_result", "x >= 0 | y == 0",
     "the gradient of a negative slope cannot be found from the result"},
    {OP_elu_backward, "alpha", "is_result", "x >= 0 | y == 0",
     "the gradient for a negative 'alpha' cannot be found from the result"},
    {OP_batch_norm, "eps", "training", "x > 0 | x != x | x == 0 & y == 0",
     "'eps' must be positive"},
};

static bool fills(op_code op) {
    return op == OP_fill || op == OP_full || op == OP_full_like || op == OP_scalar_tensor;
}

static bool bounds(op_code op) {
    return op == OP_clamp || op == OP_clamp_min || op == OP_clamp_max || op == OP_hardtanh;
}

static dtype holding_dtype(const lowering *l, const struct conversion *entry, const value *result) {
    const dtype type = dtype_real_part(result->dtype);
    const eager_rules *eager = &l->call->target->eager;
    if (eager->widens_addcmul_integers && l->op == OP_addcmul && dtypes[type].kind == WICK_INT)
        return DTYPE_I64;
    if (!dtype_is_narrow_float(type))
        return eager->widens_exponent && l->op == OP_pow && type == DTYPE_F32 ? DTYPE_F64 : type;
    const bool fills_one = fills(l->op) && shape_length(&result->shape) == 1;
    if (eager->unchecked_half_fills && (fills_one || l->op == OP_where)) return DTYPE_F64;
    const bool widens[] = {[DTYPE] = false,
                           [COMPUTE] = true,
                           [COEFFICIENT] = eager->widens_coefficients,
                           [THRESHOLD] = eager->widens_threshold};
    return widens[entry->holder] ? DTYPE_F32 : type;
}

static demand range_of(dtype type, const value *given, const char *name) {
#define CANNOT_HOLD(id, name, ...) "which " name " cannot hold",
    static const char *const faults[DTYPE_COUNT] = {DTYPES(CANNOT_HOLD)};
#undef CANNOT_HOLD
    const bool is_float = dtypes[type].kind == WICK_FLOAT;
    const double top = dtypes[type].largest;
    demand range = {-top, top, is_float, name, faults[type], WICK_REASON_OTHER};
    // Eager lets a negative integer wrap into an unsigned one, but not a negative float.
    if (type == DTYPE_U8 && dtypes[given->dtype].kind >= WICK_FLOAT) range.least = 0;
    if (type != DTYPE_U8 && !is_float) range.least -= 1;
    return range;
}

static bool always_fits(const value *given, dtype type) {
    if (type == DTYPE_BOOL) return true;
    if (dtypes[given->dtype].kind >= WICK_FLOAT && dtypes[type].kind == WICK_INT) return false;
    return dtypes[given->dtype].largest <= dtypes[type].largest;
}

static expr *is_within(lowering *l, expr *number, const demand *range) {
    expr *wide = expr_cast(l->pool, number, TYPE_F64);
    expr *inside = RECIPE(l, "x >= y & x <= z", wide, expr_number(l->pool, TYPE_F64, range->least),
                          expr_number(l->pool, TYPE_F64, range->most));
    return range->or_not_finite ? RECIPE(l, "y | x - x != 0", wide, inside) : inside;
}

static void check_conversion(lowering *l, const struct conversion *entry, const value *result) {
    const value *given = operand(l, entry->parameter);
    // Eager reads the tensor of these two as a number. It converts any other as it does operands.
    const bool is_read =
        given->kind == VALUE_TENSOR && (l->op == OP_masked_fill || l->op == OP_index_fill);
    if (given->kind != VALUE_NUMBER && !is_read) return;
    const dtype type = holding_dtype(l, entry, result);
    demand range = range_of(type, given, entry->parameter);
    // PyTorch 2.11 wraps a negative bound of uint8 into a high one, and later versions do not.
    if (bounds(l->op) && type == DTYPE_U8) range.least = 0;
    if (l->op == OP_sub || l->op == OP_rsub) { // They add the negated number.
        const double least = range.least;
        range.least = -range.most;
        range.most = -least;
    }
    expr *number = given->data.real;
    if (type == DTYPE_E4M3) { // It holds NaN, but no infinity.
        range.or_not_finite = false;
        number = RECIPE(l, "x != x ? 0 : x", number);
    }
    if (is_read && always_fits(given, type))
        match_other_checks(l);
    else if (is_read)
        check_elements(l, is_within(l, number, &range), 1, FAULT_FILL);
    else if (!always_fits(given, type))
        require(l, number, range);
    if (!is_read && given->data.imaginary && !is_complex(result->dtype) && type != DTYPE_BOOL)
        require(l, given->data.imaginary,
                (demand){.fault = "a complex number cannot be made real"});
}

static void check_condition(lowering *l, const struct condition *entry) {
    const value *x = operand(l, entry->x), *y = entry->y ? operand(l, entry->y) : x;
    if (x->kind != VALUE_NUMBER || y->kind != VALUE_NUMBER) return;
    require_that(
        l,
        RECIPE(l, entry->holds, converted(l, x, DTYPE_F64).real, converted(l, y, DTYPE_F64).real),
        entry->fault);
}

void validate_numbers(lowering *l, const value *result) {
    if (result->kind != VALUE_TENSOR) return;
    for (const struct conversion *entry = conversions; entry < conversions + COUNT_OF(conversions);
         entry++)
        if (entry->op == l->op) check_conversion(l, entry, result);
    for (const struct condition *entry = conditions; entry < conditions + COUNT_OF(conditions);
         entry++)
        if (entry->op == l->op) check_condition(l, entry);
}
