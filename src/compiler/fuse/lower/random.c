// Counter-based random numbers.
#include "compiler/fuse/lower/lower.h"

#include <math.h>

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

// The bits of a float's significand.
static int precision(dtype type) {
    return dtypes[type].fraction_bits + 1;
}

// Each sequence, at each position, has a key of its own.
static expr *random_key(lowering *l, int sequence, const shape *of) {
    const value *seed = operand(l, "seed")->kind == VALUE_NONE && l->op == OP_native_dropout
                            ? new_number(l, DTYPE_I64, real_parts(word(l, 0)))
                            : numeric_operand(l, "seed");
    if (dtypes[seed->dtype].kind > WICK_INT) REFUSE(l, WICK_INVALID, "'seed' must be an integer");
    // With a seed for each position, a backward pass over only some of them finds the same masks.
    const bool has_own_seed =
        l->op == OP_native_dropout && seed->kind == VALUE_TENSOR && seed->per_position;
    const expr place = {.kind = EXPR_POSITION, .type = TYPE_I64, .on_host = true, .per_task = true};
    expr *position = has_own_seed ? word(l, 0) : expr_intern(l->pool, place);
    expr *key = broadcast(l, seed, DTYPE_I64, of).real;
    return random_word(l, random_word(l, key, word(l, sequence)), position);
}

// A word for each element.
static expr *random_words(lowering *l, expr *key, const shape *of) {
    return random_word(l, key, expr_index(l->pool, shape_length(of)));
}

// Neighbouring stochastic roundings share the cost of a word.
enum { SHARERS = 4 };

static expr *short_word(lowering *l, uint32_t bits) {
    return expr_integer(l->pool, TYPE_I32, (int32_t)bits);
}

static expr *xor_shifted(lowering *l, expr *bits, int shift) {
    return RECIPE(l, "bit_xor(x, shift_right(x, y) & z)", bits, short_word(l, shift),
                  short_word(l, UINT32_MAX >> shift));
}

// A word of 32 bits for each element, whose top bits are the most random. Each step can be undone,
// so over all keys an element's word is exactly uniform. The key's second half goes in midway, or
// every sequence would be a stretch of one cycle. Sharers differ in the last multiplier.
static expr *short_random_words(lowering *l, expr *key, const shape *of, int sharer) {
    // The leading bits of the fractions of the square roots of primes, made odd.
    static const uint32_t last_multipliers[SHARERS] = {0xbb67ae85, 0x3c6ef373, 0xa54ff53b,
                                                       0x510e527f};
    expr *index = expr_cast(l->pool, expr_index(l->pool, shape_length(of)), TYPE_I32);
    expr *low = expr_cast(l->pool, key, TYPE_I32);
    expr *high = expr_cast(l->pool, bit_field(l, key, 32, 32), TYPE_I32);
    expr *bits = RECIPE(l, "x * y + z", index, short_word(l, 0x9e3779b9), low);
    bits = RECIPE(l, "x * y + z", xor_shifted(l, bits, 16), short_word(l, 0x9b05688d), high);
    return apply2(l, PRIM_mul, xor_shifted(l, bits, 15), short_word(l, last_multipliers[sharer]));
}

value *lower_stochastic_round(lowering *l) {
    enum { BITS = 64 / SHARERS };
    const value *input = tensor_operand(l, "input");
    value *result = blank_tensor(l, input->dtype);
    const int number = l->random_ops++;
    expr *key = random_key(l, ~(number / SHARERS), &input->shape), *x = input->data.real;
    result->data = input->data;
    if (!dtype_is_half(input->dtype)) return result;
    if (l->call->target->dithers) {
        expr *noise = short_random_words(l, key, &input->shape, number % SHARERS);
        result->data.real =
            apply2(l, format_of_dtype(input->dtype)->dither, apply1(l, PRIM_bits_f32, x), noise);
        return result;
    }

    expr *bits = random_words(l, key, &input->shape);
    expr *least_normal =
        expr_number(l->pool, TYPE_F32, input->dtype == DTYPE_F16 ? 0x1p-14 : 0x1p-126);
    expr *spacing = RECIPE(l, "max(binade(x), y) * z", x, least_normal,
                           expr_number(l->pool, TYPE_F32, ldexp(2, -precision(input->dtype))));
    result->data.real = RECIPE(l, "e = x - y; abs(e) > w * z ? y + copysign(z, e) : y", x,
                               narrowed(l, x, input->dtype), spacing,
                               fraction(l, bits, number % SHARERS * BITS, BITS, TYPE_F32));
    return result;
}

value *lower_random(lowering *l) {
    value *result = blank_tensor(l, DTYPE_F32);
    if (dtypes[result->dtype].kind != WICK_FLOAT)
        REFUSE(l, WICK_UNSUPPORTED, "it makes only real floats, not %s",
               dtypes[result->dtype].name);
    expr *bits = random_words(l, random_key(l, l->random_ops++, &result->shape), &result->shape);

    // No more bits than the dtype holds, so that rounding never gives 1.
    const compute_type type = type_of_dtype(result->dtype);
    if (l->op == OP_rand || l->op == OP_rand_like) {
        const int count = precision(result->dtype);
        result->data.real = fraction(l, bits, 64 - count, count, type);
        return result;
    }
    const int count = precision(dtype_of_type(type));
    expr *more_bits = type == TYPE_F32 ? bits : random_word(l, bits, word(l, 0));
    expr *normal =
        RECIPE(l, "sqrt(-2 * log(1 - x)) * cos(6.283185307179586 * y)",
               fraction(l, bits, 64 - count, count, type), fraction(l, more_bits, 0, count, type));
    result->data.real = narrowed(l, normal, result->dtype);
    return result;
}

value *lower_dropout(lowering *l) {
    const value *input = tensor_operand(l, "input");
    require_real_floats(l, input->dtype);
    const double p = static_real(l, operand(l, "p"), "p");
    if (!(p >= 0 && p <= 1)) REFUSE(l, WICK_INVALID, "'p' must be from 0 to 1, but is %g", p);
    value *both[] = {blank_tensor(l, input->dtype), blank_tensor(l, input->dtype)};
    both[0]->data = input->data;
    both[1]->dtype = DTYPE_BOOL;
    both[1]->data = real_parts(expr_number(l->pool, TYPE_I32, 1));
    // A backward pass that repeats a seeded dropout has it at another place in another graph.
    const int place = l->random_ops++;
    const int sequence = operand(l, "seed")->kind == VALUE_NONE ? place : INT32_MIN;
    const bool trains = operand(l, "train")->kind == VALUE_NONE || flag_operand(l, "train");
    if (trains && !l->call->graph->skips_dropout) {
        enum { BITS = 24 };
        expr *odds = coefficient(l, "p", DTYPE_F64, &(shape){0}), *x = input->data.real;
        expr *least = RECIPE(l, "rint(x * y)", odds, expr_number(l->pool, TYPE_F64, 1 << BITS));
        expr *key = random_key(l, sequence, &input->shape);
        expr *drawn = bit_field(l, random_words(l, key, &input->shape), 64 - BITS, BITS);
        expr *kept = apply2(l, PRIM_le, expr_cast(l->pool, least, TYPE_I32),
                            expr_cast(l->pool, drawn, TYPE_I32));
        both[1]->data.real = kept;
        expr *scale = expr_cast(l->pool, RECIPE(l, "x == 1 ? 0 : 1 / (1 - x)", odds), x->type);
        both[0]->data.real = RECIPE(l, "x * (y ? z : 0)", x, kept, scale);
    }
    return new_list(l, both, COUNT_OF(both));
}
