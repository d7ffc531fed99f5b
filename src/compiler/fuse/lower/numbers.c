// Arithmetic on numbers alone is Python's: it fails where Python raises, and integers do not wrap.
//
// An integer is computed twice, in 64 bits and as a double. The first is exact where it fits. Where
// it does not, the second still serves for what ends as a float, such as 6 * n * d / 1e18.
#include "compiler/fuse/lower/lower.h"

#include <math.h>

#define TOO_LARGE "an integer does not fit in 64 bits"
static const demand no_excess = {.fault = TOO_LARGE, .reason = WICK_REASON_INTEGER_OVERFLOW};

// What may leave 64 bits, as recipes on doubles.
static const char *const growing[OP_COUNT] = {
    [OP_add] = "x + z * y",  [OP_sub] = "x - z * y",
    [OP_rsub] = "y - z * x", [OP_mul] = "x * y",
    [OP_square] = "x * x",   [OP_pow] = "pow(x, y)",
    [OP_neg] = "-x",         [OP_positive] = "x",
    [OP_abs] = "abs(x)",     [OP_bitwise_left_shift] = "x == 0 ? 0 : x * exp2(y)",
};

static bool adds(op_code op) {
    return op == OP_add || op == OP_sub || op == OP_rsub;
}

bool rounds_quotient(op_code op) {
    return op == OP_floor_divide || op == OP_trunc_divide || op == OP_remainder || op == OP_fmod;
}

static bool is_integer(const value *number) {
    return dtypes[number->dtype].kind <= WICK_INT || number->is_huge_power;
}

static expr *as_double(lowering *l, const value *number) {
    expr *narrow = expr_cast(l->pool, number->data.real, TYPE_F64);
    if (!number->excess) return narrow;
    return RECIPE(l, "x != 0 ? x : y", number->excess, narrow);
}

void require_64_bits(lowering *l, const value *number) {
    if (number->excess) require(l, number->excess, no_excess);
}

value *large_as_float(lowering *l, value *number) {
    if (!number->excess) return number;
    require(l, RECIPE(l, "abs(x) < inf", number->excess),
            is_true("an integer is too large for a float", WICK_REASON_FLOAT_OVERFLOW));
    return new_number(l, DTYPE_F64, real_parts(as_double(l, number)));
}

// 0 if `wrapped` is the integer that `rounded` is near. Otherwise they are 2^64 or more apart.
static expr *excess_of(lowering *l, expr *rounded, expr *wrapped) {
    expr *excess =
        RECIPE(l, "abs(x - y) < z ? 0 : x", rounded, expr_cast(l->pool, wrapped, TYPE_F64),
               expr_number(l->pool, TYPE_F64, 0x1p62));
    return expr_is_literal(excess, 0) ? NULL : excess;
}

// The low bits of a large integer are lost, so no result may depend on them.
static void require_high_bits_suffice(lowering *l, op_code op, value *const *operands, int count,
                                      expr *rounded) {
    for (int i = 0; i < count; i++) {
        expr *large = operands[i]->is_huge_power ? operands[i]->data.real : operands[i]->excess;
        if (large && adds(op))
            require(l, RECIPE(l, "abs(x) <= abs(y) * 1024", large, rounded),
                    is_true(TOO_LARGE, WICK_REASON_INTEGER_OVERFLOW));
        else if (large && (!rounded || (op == OP_pow && i == 1)))
            require(l, large, no_excess);
    }
}

static void finish_integers(lowering *l, op_code op, value *const *operands, int count,
                            value *result) {
    expr *doubles[4] = {0};
    for (int i = 0; i < count && growing[op]; i++) doubles[i] = as_double(l, operands[i]);
    expr *rounded = growing[op] ? recipe(l, growing[op], doubles) : NULL;
    const bool is_float = result->dtype == DTYPE_F64;
    if (!is_float || rounded || rounds_quotient(op))
        require_high_bits_suffice(l, op, operands, count, rounded);
    if (op == OP_bitwise_left_shift || op == OP_bitwise_right_shift)
        require(l, operands[1]->data.real,
                (demand){.most = INFINITY, .fault = "a shift's count is negative"});
    if (op == OP_floor_divide || op == OP_trunc_divide)
        rounded = RECIPE(l, "x / y", as_double(l, operands[0]), as_double(l, operands[1]));
    if (rounded && !is_float) result->excess = excess_of(l, rounded, result->data.real);
}

// As in the math module, a function may not make a NaN of numbers, or an infinity of finite ones.
static void require_in_domain(lowering *l, value *const *operands, int count, expr *result) {
    expr *largest = apply1(l, PRIM_abs, as_double(l, operands[0]));
    if (count > 1) largest = RECIPE(l, "max(x, abs(y))", largest, as_double(l, operands[1]));
    require(
        l, RECIPE(l, "abs(x) < inf | y != y | y == inf & x == x", result, largest),
        is_true("the result is undefined, or too large for a float", WICK_REASON_FLOAT_OVERFLOW));
}

static bool gives_integer(op_code op, value *const *operands) {
    if (op == OP_round) return expr_is_literal(operands[1]->data.real, 0);
    return op == OP_floor || op == OP_ceil || op == OP_trunc;
}

static void make_integer(lowering *l, value *result) {
    expr *whole = result->data.real;
    require_that(l, RECIPE(l, "abs(x) < inf", whole), "an infinity or NaN cannot be an integer");
    result->dtype = DTYPE_I64;
    result->data.real = expr_cast(l->pool, whole, TYPE_I64);
    result->excess = excess_of(l, whole, result->data.real);
}

void finish_number(lowering *l, op_code op, value *const *operands, value *result) {
    const int count = op_signature_of(op)->count;
    const bool divides = op == OP_true_divide || op == OP_reciprocal || rounds_quotient(op);
    if (divides && (op != OP_fmod || result->dtype != DTYPE_F64)) {
        const value *divisor = large_as_float(l, operands[count - 1]);
        require(l, converted(l, divisor, DTYPE_BOOL).real,
                is_true("division by zero", WICK_REASON_ZERO_DIVISION));
    }
    if (is_complex(result->dtype)) return;

    bool of_integers = true, has_huge_power = false;
    for (int i = 0; i < count; i++) {
        of_integers &= is_integer(operands[i]);
        has_huge_power |= operands[i]->is_huge_power;
    }
    const bool is_float = result->dtype == DTYPE_F64;
    const bool is_function = ops[op].rule == RULE_FLOATING && !divides;
    if (is_float && (is_function || op == OP_pow || op == OP_fmod))
        require_in_domain(l, operands, count, result->data.real);
    if (of_integers && ops[op].rule != RULE_FLOATING && !(has_huge_power && !is_float))
        finish_integers(l, op, operands, count, result);
    if (is_float && of_integers && growing[op])
        result->is_huge_power = op != OP_pow || static_real(l, operands[1], "exponent") >= 0;
    if (is_float && !of_integers && gives_integer(op, operands)) make_integer(l, result);
}
