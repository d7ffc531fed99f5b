// The common transcendental functions, inline. The largest errors in ULP, over every float32 and
// over a sample of half a million doubles (tests/runtime/vector/test_accuracy.c):
//
//     exp    0.90     log    0.88     tanh  1.37     exp_f64  0.85
//     exp2   0.88     log2   1.09     erf   0.99     log_f64  0.87
//     expm1  1.39     log10  0.98     sin   1.21
//     atan   1.39     log1p  0.88     cos   1.21
#pragma once

#include "runtime/cpu/vector/libm.h"
#include "runtime/cpu/vector/polynomials.h"

// Adding one of these rounds a small float to an integer, and leaves that in the low bits.
#define ROUNDER_f32 0x1.8p23F
#define ROUNDER_f64 0x1.8p52

// a * factor + b
#define MULTIPLY_ADD(T, a, factor, b) fma_##T(a, splat_##T(factor), b)

// ---- Exponentials ----

// Where x < floor, zero. Elsewhere fraction * 2^n, rounded once, where `rounded` is n + ROUNDER.
// Arithmetic that underflows takes Intel processors a hundred cycles, so the lanes that are bound
// to (a masked row of attention is half of them) never do it.
#if HAS_AVX512
#define DEFINE_SCALE(T, BITS, PACKED, FRACTION_BITS, BIAS)                                         \
    INLINE v##T scale_##T(v##T fraction, v##T rounded, v##T x, T floor) {                          \
        u16 live;                                                                                  \
        __asm__("vcmpnlt" PACKED " %2, %1, %0" : "=Yk"(live) : "v"(x), "v"(splat_##T(floor)));     \
        __asm__("vscalef" PACKED " %2, %1, %0%{%3%}%{z%}"                                          \
                : "=v"(fraction)                                                                   \
                : "v"(fraction), "v"(rounded - ROUNDER_##T), "Yk"(live));                          \
        return fraction;                                                                           \
    }
#else
// 2^n may be out of range, so it is applied in two halves, of which the first is exact.
#define DEFINE_SCALE(T, BITS, PACKED, FRACTION_BITS, BIAS)                                         \
    INLINE v##T scale_##T(v##T fraction, v##T rounded, v##T x, T floor) {                          \
        const vu##BITS live = ~(vu##BITS)(x < floor);                                              \
        const vu##BITS exponents = ((vu##BITS)rounded + 2 * (BIAS)) & live;                        \
        const vu##BITS half = exponents >> 1;                                                      \
        return (v##T)((vu##BITS)fraction & live) * (v##T)(half << (FRACTION_BITS)) *               \
               (v##T)((exponents - half) << (FRACTION_BITS));                                      \
    }
#endif

DEFINE_SCALE(f32, 32, "ps", 23, 127)

// 2^n, for an n that makes a normal float.
INLINE vf32 two_to_the(vf32 rounded) {
    return (vf32)(((vu32)rounded + 127) << 23);
}

// e^x = 2^n e^r, where r = x - n ln 2.
INLINE vf32 exp_f32(vf32 a) {
    const vf32 x = lesser_f32(splat_f32(89), a);
    const vf32 rounded = MULTIPLY_ADD(f32, x, LOG2_E_HIGH_f32, splat_f32(ROUNDER_f32));
    const vf32 n = rounded - ROUNDER_f32;
    const vf32 r = MULTIPLY_ADD(f32, n, -LN_2_LOW_f32, MULTIPLY_ADD(f32, n, -LN_2_HIGH_f32, x));
    return scale_f32(exp_polynomial_f32(r), rounded, a, -104);
}

INLINE vf32 exp2_f32(vf32 a) {
    const vf32 x = lesser_f32(splat_f32(129), a);
    const vf32 rounded = x + ROUNDER_f32;
    return scale_f32(exp2_polynomial_f32(x - (rounded - ROUNDER_f32)), rounded, a, -150);
}

// e^x - 1 = 2 (h (e^r - 1) + h - 1/2), where h = 2^(n - 1), since 2^n can overflow too soon.
INLINE vf32 expm1_f32(vf32 a) {
    const vf32 x = greater_f32(splat_f32(-20), lesser_f32(splat_f32(89), a));
    const vf32 rounded = MULTIPLY_ADD(f32, x, LOG2_E_HIGH_f32, splat_f32(ROUNDER_f32));
    const vf32 n = rounded - ROUNDER_f32;
    const vf32 high = MULTIPLY_ADD(f32, n, -LN_2_HIGH_f32, x), low = n * -LN_2_LOW_f32;
    const vf32 r = high + low;
    const vf32 reduced = high + fma_f32(r * r, expm1_polynomial_f32(r), low);
    const vf32 h = two_to_the(rounded - 1);
    return blend_f32(abs_f32(a) < 0x1p-25F, a, 2 * fma_f32(h, reduced, h - 0.5F));
}

// Away from zero, tanh x = 1 - 2 / (e^2x + 1). A NaN takes the other side of the blend.
INLINE vf32 tanh_f32(vf32 a) {
    const vf32 x = lesser_f32(splat_f32(10), abs_f32(a)), square = x * x;
    const vf32 rounded = MULTIPLY_ADD(f32, x, 2 * LOG2_E_HIGH_f32, splat_f32(ROUNDER_f32));
    const vf32 r = MULTIPLY_ADD(f32, rounded - ROUNDER_f32, -LN_2_HIGH_f32, x + x);
    const vf32 far = 1 - 2 / fma_f32(exp_polynomial_f32(r), two_to_the(rounded), splat_f32(1));
    const vf32 near = fma_f32(x * square, tanh_polynomial_f32(square), x);
    return copysign_f32(blend_f32(x > TANH_SPLIT_f32, far, near), a);
}

// Away from zero, erf x = 1 - 2^p(x).
INLINE vf32 erf_f32(vf32 a) {
    const vf32 x = lesser_f32(splat_f32(4), abs_f32(a));
    const vf32 power = log2_erfc_polynomial_f32(x - ERF_SPLIT_f32), rounded = power + ROUNDER_f32;
    const vf32 fraction = exp2_polynomial_f32(power - (rounded - ROUNDER_f32));
    const vf32 far = fma_f32(-fraction, two_to_the(rounded), splat_f32(1));
    const vf32 near = fma_f32(x, erf_polynomial_f32(x * x), x);
    return copysign_f32(blend_f32(x > ERF_SPLIT_f32, far, near), a);
}

// ---- Logarithms ----

// A positive, finite x is 2^n (1 + f), where 1 + f is between the roots of 1/2 and 2.
// log_or_special gives `logarithm` for such an x, and the right answer for any other.
#define DEFINE_LOGARITHM_STEPS(T, BITS, FRACTION_BITS, BIAS, SMALLEST_NORMAL)                      \
    typedef struct split_##T {                                                                     \
        v##T n, f;                                                                                 \
    } split_##T;                                                                                   \
    INLINE split_##T split_exponent_##T(v##T x) {                                                  \
        const vi##BITS denormal = x < (SMALLEST_NORMAL);                                           \
        const vu##BITS one = (vu##BITS)splat_##T(1), root = (vu##BITS)splat_##T(ROOT_HALF_##T);    \
        const vu##BITS bits = (vu##BITS)blend_##T(denormal, x * 0x1p64F, x) + (one - root);        \
        const vu##BITS biased = (bits >> (FRACTION_BITS)) - (vu##BITS)(denormal & 64);             \
        const v##T n = (v##T)(biased + (vu##BITS)splat_##T(ROUNDER_##T)) - (ROUNDER_##T + (BIAS)); \
        return (split_##T){n, (v##T)((bits & (((u##BITS)1 << (FRACTION_BITS)) - 1)) + root) - 1};  \
    }                                                                                              \
    INLINE v##T log_or_special_##T(v##T x, v##T logarithm) {                                       \
        const v##T infinity = splat_##T(__builtin_inff());                                         \
        const v##T ordinary = blend_##T(x < infinity, logarithm, x);                               \
        return (v##T)((vi##BITS)blend_##T(x == 0, -infinity, ordinary) | (x < 0));                 \
    }

DEFINE_LOGARITHM_STEPS(f32, 32, 23, 127, __FLT_MIN__)

// ln x + correction, with the terms added from the smallest up.
INLINE vf32 corrected_log(vf32 x, vf32 correction) {
    const split_f32 s = split_exponent_f32(x);
    const vf32 low = MULTIPLY_ADD(f32, s.n, LN_2_LOW_f32, correction);
    const vf32 reduced = s.f + fma_f32(s.f * s.f, log_polynomial_f32(s.f), low);
    return log_or_special_f32(x, MULTIPLY_ADD(f32, s.n, LN_2_HIGH_f32, reduced));
}

INLINE vf32 log_f32(vf32 a) {
    return corrected_log(a, splat_f32(-0.0F));
}

// What rounding 1 + a loses goes back in through the derivative.
INLINE vf32 log1p_f32(vf32 a) {
    const vf32 sum = 1 + a;
    return blend_f32(sum == 1, a, corrected_log(sum, (a - (sum - 1)) / sum));
}

// The logarithm to a base, given those of e and 2 to that base, each in two parts.
INLINE vf32 log_to_base(vf32 x, f32 e_high, f32 e_low, f32 two_high, f32 two_low) {
    const split_f32 s = split_exponent_f32(x);
    const vf32 curve = s.f * s.f * log_polynomial_f32(s.f);
    const vf32 low = MULTIPLY_ADD(f32, curve, e_high, MULTIPLY_ADD(f32, s.f, e_low, s.n * two_low));
    const vf32 reduced = MULTIPLY_ADD(f32, s.f, e_high, low);
    return log_or_special_f32(x, MULTIPLY_ADD(f32, s.n, two_high, reduced));
}

INLINE vf32 log2_f32(vf32 a) {
    return log_to_base(a, LOG2_E_HIGH_f32, LOG2_E_LOW_f32, 1, 0);
}

INLINE vf32 log10_f32(vf32 a) {
    return log_to_base(a, LOG10_E_HIGH_f32, LOG10_E_LOW_f32, LOG10_2_HIGH_f32, LOG10_2_LOW_f32);
}

// ---- Sine and cosine ----

f32 libm_sin_f32(f32 a) __asm__("sinf");
f32 libm_cos_f32(f32 a) __asm__("cosf");

// sin(x + quarters * pi / 2) for x >= 0, from x = n pi / 2 + r + low.
INLINE vf32 shifted_sine(vf32 x, u32 quarters) {
    const vf32 rounded = MULTIPLY_ADD(f32, x, 1 / HALF_PI_HIGH_f32, splat_f32(ROUNDER_f32));
    const vf32 n = rounded - ROUNDER_f32;
    const vf32 exact = MULTIPLY_ADD(f32, n, -HALF_PI_HIGH_f32, x);
    const vf32 step = n * HALF_PI_LOW_f32, r = exact - step, square = r * r;
    // What rounding took from the difference, and from the product.
    const vf32 lost = (exact - r - step) - MULTIPLY_ADD(f32, n, HALF_PI_LOW_f32, -step);
    const vf32 low = MULTIPLY_ADD(f32, n, -HALF_PI_LOWEST_f32, lost);
    const vf32 sine = r + fma_f32(r * square, sin_polynomial_f32(square), low);
    const vu32 quadrant = (vu32)rounded + quarters;
    const vf32 magnitude = blend_f32((quadrant & 1) != 0, cos_polynomial_f32(square), sine);
    return (vf32)((vu32)magnitude ^ (quadrant >> 1 << 31));
}

// Three floats of pi are too few for a huge argument. Only its own lane takes libm's answer, so
// that no result depends on its neighbours.
INLINE vf32 unless_huge(vf32 a, vf32 result, f32 (*function)(f32)) {
    const vi32 huge = abs_f32(a) > 0x1p17F;
    if (__builtin_expect(any_lane(huge), 0))
        return blend_f32(huge, each_lane_f32(function, a), result);
    return result;
}

INLINE vf32 sin_f32(vf32 a) {
    const vu32 sign = (vu32)a & 0x80000000;
    return unless_huge(a, (vf32)((vu32)shifted_sine(abs_f32(a), 0) ^ sign), libm_sin_f32);
}

INLINE vf32 cos_f32(vf32 a) {
    return unless_huge(a, shifted_sine(abs_f32(a), 1), libm_cos_f32);
}

// ---- Arctangents ----

// The angle from the nearest axis has a tangent of at most 1. Equal infinities lie on the diagonal,
// and two zeros on the axis.
INLINE vf32 atan2_f32(vf32 y, vf32 x) {
    const vi32 is_steep = abs_f32(y) > abs_f32(x), is_backward = (vi32)x < 0;
    const vf32 near = blend_f32(is_steep, abs_f32(x), abs_f32(y));
    const vf32 far = blend_f32(is_steep, abs_f32(y), abs_f32(x));
    const vf32 diagonal = blend_f32(far == 0, splat_f32(0), splat_f32(1));
    const vf32 tangent = blend_f32(near == far, diagonal, near / far), square = tangent * tangent;
    const vf32 angle = fma_f32(tangent * square, atan_polynomial_f32(square), tangent);
    const vf32 quarters =
        blend_f32(is_steep, splat_f32(1), blend_f32(is_backward, splat_f32(2), splat_f32(0)));
    const vf32 from_axis = blend_f32(is_steep ^ is_backward, -angle, angle);
    const vf32 low = MULTIPLY_ADD(f32, quarters, HALF_PI_LOW_f32, from_axis);
    return copysign_f32(MULTIPLY_ADD(f32, quarters, HALF_PI_HIGH_f32, low), y);
}

INLINE vf32 atan_f32(vf32 a) {
    return atan2_f32(a, splat_f32(1));
}

// ---- Remainders ----

// While the quotient is below LIMIT, rounding makes its whole part at most 1 too large, and the
// fused product leaves an exact remainder either way. Other lanes take libm's answer.
#define DEFINE_REMAINDER(T, BITS, LIMIT)                                                           \
    INLINE v##T fmod_##T(v##T a, v##T b) {                                                         \
        const v##T divisor = abs_##T(b), quotient = trunc_##T(abs_##T(a) / divisor);               \
        const v##T rest = fma_##T(-quotient, divisor, abs_##T(a));                                 \
        const v##T result = copysign_##T(blend_##T(rest < 0, rest + divisor, rest), a);            \
        const vi##BITS is_hard = ~((quotient < (LIMIT)) & (divisor < (T)__builtin_inff()));        \
        if (__builtin_expect(any_lane(to_i32_i##BITS(is_hard)), 0))                                \
            return blend_##T(is_hard, each_pair_##T(libm_fmod_##T, a, b), result);                 \
        return result;                                                                             \
    }

DEFINE_REMAINDER(f32, 32, 0x1p23F)
IF_WIDE(DEFINE_REMAINDER(f64, 64, 0x1p52))

// ---- Doubles ----

#if HAS_64_BIT_LANES
DEFINE_SCALE(f64, 64, "pd", 52, 1023)
DEFINE_LOGARITHM_STEPS(f64, 64, 52, 1023, __DBL_MIN__)

INLINE vf64 exp_f64(vf64 a) {
    const vf64 x = lesser_f64(splat_f64(710), a);
    const vf64 rounded = MULTIPLY_ADD(f64, x, 1 / LN_2_HIGH_f64, splat_f64(ROUNDER_f64));
    const vf64 n = rounded - ROUNDER_f64;
    const vf64 r = MULTIPLY_ADD(f64, n, -LN_2_LOW_f64, MULTIPLY_ADD(f64, n, -LN_2_HIGH_f64, x));
    return scale_f64(exp_polynomial_f64(r), rounded, a, -746);
}

// ln(1 + f) = 2 atanh q, where q = f / (2 + f). As 2 q = f - q f, the leading term is exact.
INLINE vf64 log_f64(vf64 a) {
    const split_f64 s = split_exponent_f64(a);
    const vf64 q = s.f / (2 + s.f), square = q * q;
    const vf64 slope = fma_f64(square, atanh_polynomial_f64(square), -s.f);
    const vf64 reduced = s.f + fma_f64(q, slope, s.n * LN_2_LOW_f64);
    return log_or_special_f64(a, MULTIPLY_ADD(f64, s.n, LN_2_HIGH_f64, reduced));
}
#endif
