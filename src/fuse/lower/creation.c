// New tensors: constants, ranges and random numbers.
#include "fuse/lower/lower.h"

#include <math.h>

// A tensor with no data yet, like `input` if the operator has one, or else of `size`.
static value *blank_tensor(lowering *l, dtype fallback) {
    if (op_find_parameter(l->op, "input", strlen("input")) >= 0) {
        const value *like = tensor_operand(l, "input");
        value *result = new_tensor(l, dtype_operand(l, like->dtype), &like->shape, (parts){0});
        strides_preserved(&like->shape, like->strides, result->strides);
        return result;
    }
    shape size = {0};
    if (l->op != OP_scalar_tensor) size.rank = integers_operand(l, "size", size.size);
    return new_tensor(l, dtype_operand(l, fallback), &size, (parts){0});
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

static expr *word(lowering *l, uint64_t bits) {
    return expr_integer(l->pool, TYPE_I64, (int64_t)bits);
}

// `count` bits of a word, from bit `lowest` up.
static expr *bit_field(lowering *l, expr *bits, int lowest, int count) {
    return RECIPE(l, "shift_right(x, y) & z", bits, word(l, lowest),
                  word(l, ((uint64_t)1 << count) - 1));
}

// Number `counter` of the SplitMix64 sequence (Steele, Lea and Flood, 2014) that starts at `key`.
static expr *random_word(lowering *l, expr *key, expr *counter) {
    static const uint64_t multipliers[] = {0xbf58476d1ce4e5b9U, 0x94d049bb133111ebU, 1};
    static const int shifts[] = {30, 27, 31};
    expr *bits = RECIPE(l, "(x + z) + y * z", key, counter, word(l, 0x9e3779b97f4a7c15U));
    for (int round = 0; round < 3; round++)
        bits = RECIPE(l, "bit_xor(x, y) * z", bits,
                      bit_field(l, bits, shifts[round], 64 - shifts[round]),
                      word(l, multipliers[round]));
    return bits;
}

// A multiple of 2^-count in [0, 1).
static expr *fraction(lowering *l, expr *bits, int lowest, int count, compute_type type) {
    expr *field = bit_field(l, bits, lowest, count);
    if (type == TYPE_F32) field = expr_cast(l->pool, field, TYPE_I32);
    return apply2(l, PRIM_mul, expr_cast(l->pool, field, type),
                  expr_number(l->pool, type, ldexp(1, -count)));
}

value *lower_random(lowering *l) {
    l->per_position |= l->call->listed;
    value *result = blank_tensor(l, DTYPE_F32);
    const value *seed = numeric_operand(l, "seed");
    if (dtypes[result->dtype].kind != WICK_FLOAT)
        REFUSE(l, WICK_UNSUPPORTED, "it makes only real floats, not %s",
               dtypes[result->dtype].name);
    if (dtypes[seed->dtype].kind > WICK_INT) REFUSE(l, WICK_INVALID, "'seed' must be an integer");

    // Each random operator, at each position, has a sequence of its own.
    expr *position = expr_intern(
        l->pool,
        (expr){.kind = EXPR_POSITION, .type = TYPE_I64, .on_host = true, .per_task = true});
    expr *key = broadcast(l, seed, DTYPE_I64, &result->shape).real;
    key = random_word(l, random_word(l, key, word(l, l->random_ops++)), position);
    expr *bits = random_word(l, key, expr_index(l->pool, shape_length(&result->shape)));

    // No more bits than the dtype holds, so that rounding never gives 1.
    static const int precision[DTYPE_COUNT] = {
        [DTYPE_F16] = 11, [DTYPE_BF16] = 8, [DTYPE_F32] = 24, [DTYPE_F64] = 53};
    const compute_type type = type_of_dtype(result->dtype);
    if (l->op == OP_rand || l->op == OP_rand_like) {
        const int count = precision[result->dtype];
        result->data.real = fraction(l, bits, 64 - count, count, type);
        return result;
    }
    const int count = precision[dtype_of_type(type)];
    expr *more_bits = type == TYPE_F32 ? bits : random_word(l, bits, word(l, 0));
    expr *normal =
        RECIPE(l, "sqrt(-2 * log(1 - x)) * cos(6.283185307179586 * y)",
               fraction(l, bits, 64 - count, count, type), fraction(l, more_bits, 0, count, type));
    result->data.real = narrowed(l, normal, result->dtype);
    return result;
}
