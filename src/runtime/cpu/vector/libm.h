// The primitives that are rare enough to go one lane at a time, most of them to the C library.
#pragma once

#include "runtime/cpu/vector/arithmetic.h"

// Under names of our own, libm's functions are not builtins that gcc would evaluate by itself, and
// their declarations do not repeat those of math.h.
#define DEFINE_LIBM_UNARY(name, T, F)                                                              \
    T libm_##name##_##T(T a) __asm__(#name #F);                                                    \
    DEFINE_UNARY(name, T, each_lane_##T(libm_##name##_##T, a))
#define DEFINE_LIBM_BINARY(name, T, F)                                                             \
    T libm_##name##_##T(T a, T b) __asm__(#name #F);                                               \
    DEFINE_BINARY(name, T, each_pair_##T(libm_##name##_##T, a, b))

#define DEFINE_LIBM(T, F)                                                                          \
    OUT_OF_LINE v##T each_lane_##T(T (*function)(T), v##T a) {                                     \
        RETURN_EACH_LANE(v##T, function(a[lane]));                                                 \
    }                                                                                              \
    OUT_OF_LINE v##T each_pair_##T(T (*function)(T, T), v##T a, v##T b) {                          \
        RETURN_EACH_LANE(v##T, function(a[lane], b[lane]));                                        \
    }                                                                                              \
    DEFINE_LIBM_UNARY(tan, T, F)                                                                   \
    DEFINE_LIBM_UNARY(asin, T, F)                                                                  \
    DEFINE_LIBM_UNARY(acos, T, F)                                                                  \
    DEFINE_LIBM_UNARY(sinh, T, F)                                                                  \
    DEFINE_LIBM_UNARY(cosh, T, F)                                                                  \
    DEFINE_LIBM_UNARY(asinh, T, F)                                                                 \
    DEFINE_LIBM_UNARY(acosh, T, F)                                                                 \
    DEFINE_LIBM_UNARY(atanh, T, F)                                                                 \
    DEFINE_LIBM_UNARY(erfc, T, F)                                                                  \
    DEFINE_LIBM_BINARY(hypot, T, F)                                                                \
    T libm_fmod_##T(T a, T b) __asm__("fmod" #F);                                                  \
    DEFINE_LIBM_BINARY(pow, T, F)                                                                  \
    /* Plain lgamma writes the sign to a global, which threads would race on. */                   \
    T libm_lgamma_##T(T a, int *out_sign) __asm__("lgamma" #F "_r");                               \
    OUT_OF_LINE v##T lgamma_##T(v##T a) {                                                          \
        int sign;                                                                                  \
        RETURN_EACH_LANE(v##T, libm_lgamma_##T(a[lane], &sign));                                   \
    }                                                                                              \
    INLINE v##T pow_uniform_##T(v##T a, v##T b) {                                                  \
        const T exponent = b[0];                                                                   \
        if (exponent == 2) return a * a;                                                           \
        if (exponent == 3) return a * a * a;                                                       \
        if (exponent == 1) return a;                                                               \
        if (exponent == 0.5F) return sqrt_##T(a);                                                  \
        if (exponent == -0.5F) return rsqrt_##T(a);                                                \
        if (exponent == -1) return 1 / a;                                                          \
        if (exponent == -2) return 1 / (a * a);                                                    \
        return pow_##T(a, b);                                                                      \
    }

OUT_OF_LINE i64 power_of_lane(i64 base, i64 exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    u64 power = 1;
    for (u64 bits = exponent, square = base; bits != 0; bits >>= 1, square *= square)
        if (bits & 1) power *= square;
    return (i64)power;
}

DEFINE_LIBM(f32, f)

OUT_OF_LINE vi32 pow_i32(vi32 a, vi32 b) {
    RETURN_EACH_LANE(vi32, (i32)power_of_lane(a[lane], b[lane]));
}

#if HAS_64_BIT_LANES
DEFINE_LIBM(f64, )
DEFINE_LIBM_UNARY(exp2, f64, )
DEFINE_LIBM_UNARY(expm1, f64, )
DEFINE_LIBM_UNARY(log2, f64, )
DEFINE_LIBM_UNARY(log10, f64, )
DEFINE_LIBM_UNARY(log1p, f64, )
DEFINE_LIBM_UNARY(sin, f64, )
DEFINE_LIBM_UNARY(cos, f64, )
DEFINE_LIBM_UNARY(atan, f64, )
DEFINE_LIBM_BINARY(atan2, f64, )
DEFINE_LIBM_UNARY(tanh, f64, )
DEFINE_LIBM_UNARY(erf, f64, )

OUT_OF_LINE vi64 pow_i64(vi64 a, vi64 b) {
    RETURN_EACH_LANE(vi64, power_of_lane(a[lane], b[lane]));
}
#endif
