// The primitives that are a few instructions each.
#pragma once

#include "runtime/cpu/vector/convert.h"

#define DEFINE_UNARY(name, T, expression)                                                          \
    INLINE v##T name##_##T(v##T a) {                                                               \
        return (v##T)(expression);                                                                 \
    }
#define DEFINE_BINARY(name, T, expression)                                                         \
    INLINE v##T name##_##T(v##T a, v##T b) {                                                       \
        return (v##T)(expression);                                                                 \
    }
#define DEFINE_COMPARISON(name, T, BITS, mask)                                                     \
    INLINE vi32 name##_##T(v##T a, v##T b) {                                                       \
        return to_i32_i##BITS(mask) & 1;                                                           \
    }

// Integers compute as unsigned, which is type W, so that they wrap.
#define DEFINE_COMMON(T, W, BITS)                                                                  \
    DEFINE_BINARY(add, T, (v##W)a + (v##W)b)                                                       \
    DEFINE_BINARY(sub, T, (v##W)a - (v##W)b)                                                       \
    DEFINE_BINARY(mul, T, ((v##W)a) * ((v##W)b))                                                   \
    DEFINE_UNARY(neg, T, -(v##W)a)                                                                 \
    DEFINE_COMPARISON(eq, T, BITS, a == b)                                                         \
    DEFINE_COMPARISON(ne, T, BITS, a != b)                                                         \
    DEFINE_COMPARISON(lt, T, BITS, a < b)                                                          \
    DEFINE_COMPARISON(le, T, BITS, a <= b)                                                         \
    INLINE v##T select_##T(vi32 condition, v##T yes, v##T no) {                                    \
        return blend_##T(to_i##BITS##_i32(condition) != 0, yes, no);                               \
    }

#define DEFINE_FLOATS(T, BITS)                                                                     \
    DEFINE_COMMON(T, T, BITS)                                                                      \
    DEFINE_BINARY(div, T, a / b)                                                                   \
    DEFINE_UNARY(rsqrt, T, 1 / sqrt_##T(a))                                                        \
    DEFINE_UNARY(rough_sqrt, T, sqrt_##T(a))                                                       \
    DEFINE_UNARY(rough_reciprocal, T, 1 / a)                                                       \
    DEFINE_UNARY(abs, T, (vi##BITS)a &__INT##BITS##_MAX__)                                         \
    DEFINE_BINARY(copysign, T, (vi##BITS)abs_##T(a) | ((vi##BITS)b & ~__INT##BITS##_MAX__))        \
    DEFINE_UNARY(binade, T, (vi##BITS)a &(vi##BITS)splat_##T(__builtin_inff()))                    \
    DEFINE_BINARY(max, T, NAN_OR(T, BITS, greater_##T(a, b)))                                      \
    DEFINE_BINARY(min, T, NAN_OR(T, BITS, lesser_##T(a, b)))

// NaN where `a` is. A lane of all ones is a NaN, and without mask registers a blend is slow.
#if HAS_AVX512
#define NAN_OR(T, BITS, otherwise) blend_##T(a != a, a, otherwise)
#else
#define NAN_OR(T, BITS, otherwise) ((a != a) | (vi##BITS)(otherwise))
#endif

#define DEFINE_INTEGERS(T, BITS)                                                                   \
    DEFINE_COMMON(T, u##BITS, BITS)                                                                \
    DEFINE_BINARY(fmod, T, sub_##T(a, mul_##T(div_##T(a, b), b)) & (b != 0))                       \
    DEFINE_BINARY(max, T, blend_##T(a > b, a, b))                                                  \
    DEFINE_BINARY(min, T, blend_##T(a < b, a, b))                                                  \
    DEFINE_BINARY(bit_and, T, (a) & (b))                                                           \
    DEFINE_BINARY(bit_or, T, a | b)                                                                \
    DEFINE_BINARY(bit_xor, T, a ^ b)                                                               \
    DEFINE_BINARY(shift_left, T, (v##T)((vu##BITS)a << (b & ((BITS)-1))) & ((vu##BITS)b < (BITS))) \
    DEFINE_BINARY(shift_right, T, a >> ((b | ((vu##BITS)b >= (BITS))) & ((BITS)-1)))

// A quotient of doubles is never rounded as far as the next integer, and the one that overflows
// converts to the value that it wraps to.
INLINE vi32 div_i32(vi32 a, vi32 b) {
    part_i32 quotients[PARTS];
    for (int part = 0; part < PARTS; part++)
        quotients[part] = narrow_to_integers(widen_to_floats(part_of(a, part)) /
                                             widen_to_floats(part_of(b, part)));
    return join_parts(quotients) & (b != 0);
}

DEFINE_FLOATS(f32, 32)
DEFINE_INTEGERS(i32, 32)

#if HAS_64_BIT_LANES
INLINE vi64 div_i64(vi64 a, vi64 b) {
    const vi64 signals = (b == 0) | (b == -1);
    return blend_i64(signals, (vi64)(-(vu64)a) & b, a / blend_i64(signals, splat_i64(1), b));
}

DEFINE_FLOATS(f64, 64)
DEFINE_INTEGERS(i64, 64)
#endif
