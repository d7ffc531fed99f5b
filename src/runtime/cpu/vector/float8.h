// Eight-bit floats, by bit arithmetic, and every float's bits as an integer.
#pragma once

#include "runtime/cpu/vector/convert.h"

// A float8 is known by its fraction's bits, 3 or 2. Its other bits are a sign and an exponent.
INLINE int float8_bias(int fraction) {
    return (64 >> fraction) - 1;
}

// The code after the largest value's: NaN for e4m3, and infinity for e5m2.
INLINE int float8_overflow(int fraction) {
    return fraction == 3 ? 0x7f : 0x7c;
}

INLINE vf32 power_of_two(int exponent) {
    return (vf32)splat_i32((127 + exponent) << 23);
}

INLINE vi32 encode_float8(vf32 a, int fraction) {
    const int dropped = 23 - fraction, bias = float8_bias(fraction),
              overflow = float8_overflow(fraction);
    const vi32 magnitude = (vi32)a & 0x7fffffff;
    const vi32 rebiased = magnitude - ((127 - bias) << 23);
    const vi32 normal =
        (rebiased + ((1 << (dropped - 1)) - 1) + (rebiased >> dropped & 1)) >> dropped;
    // Floats near this power are as far apart as the denormals are, so the addition does the
    // rounding.
    const vi32 denormal = (vi32)((vf32)magnitude + power_of_two(dropped + 1 - bias)) & 0x7f;
    const vi32 code = blend_i32(rebiased < 1 << 23, denormal, normal);
    const vi32 nan = (magnitude > 0x7f800000) & 0x7f;
    return blend_i32(code > overflow, splat_i32(overflow), code) | nan | ((vi32)a >> 24 & 0x80);
}

INLINE vf32 decode_float8(vi32 code, int fraction) {
    const int bias = float8_bias(fraction);
    const vi32 magnitude = code & 0x7f;
    const vi32 normal = (magnitude << (23 - fraction)) + ((127 - bias) << 23);
    const vi32 denormal = (vi32)(to_f32_i32(magnitude) * power_of_two(1 - bias - fraction));
    const vi32 special = (magnitude >= float8_overflow(fraction)) & 0x7f800000;
    const vi32 quiet = (magnitude > 0x7c) & special >> 1 & 0x400000;
    return (vf32)(blend_i32(magnitude < 1 << fraction, denormal, normal) | special | quiet |
                  (vi32)((vu32)code >> 7 << 31));
}

#define DEFINE_FLOAT8_ROUNDING(S, fraction, T)                                                     \
    INLINE vi32 bits_##S##_##T(v##T a) {                                                           \
        return encode_float8(to_f32_##T(a), fraction);                                             \
    }                                                                                              \
    INLINE v##T round_##S##_##T(v##T a) {                                                          \
        return to_##T##_f32(decode_float8(bits_##S##_##T(a), fraction));                           \
    }

#define DEFINE_FLOAT8(S, fraction)                                                                 \
    DEFINE_FLOAT8_ROUNDING(S, fraction, f32)                                                       \
    IF_WIDE(DEFINE_FLOAT8_ROUNDING(S, fraction, f64))                                              \
    INLINE packed8 pack_##S(vf32 a) {                                                              \
        return pack_8(encode_float8(a, fraction));                                                 \
    }                                                                                              \
    INLINE vf32 unpack_##S(packed8 a) {                                                            \
        return decode_float8(unpack_u8(a), fraction);                                              \
    }

DEFINE_FLOAT8(e4m3, 3)
DEFINE_FLOAT8(e5m2, 2)

// ---- Bit casts. Those from a half are in convert.h. ----

#define DEFINE_BIT_CASTS(F, I)                                                                     \
    INLINE vi32 bits_f32_##F(v##F a) {                                                             \
        return (vi32)to_f32_##F(a);                                                                \
    }                                                                                              \
    INLINE vf32 decode_f32_##I(v##I a) {                                                           \
        return (vf32)to_i32_##I(a);                                                                \
    }                                                                                              \
    INLINE vf32 decode_bf16_##I(v##I a) {                                                          \
        return (vf32)((vu32)to_i32_##I(a) << 16);                                                  \
    }                                                                                              \
    INLINE vf32 decode_f16_##I(v##I a) {                                                           \
        return unpack_f16(pack_16(to_i32_##I(a)));                                                 \
    }                                                                                              \
    INLINE vf32 decode_e4m3_##I(v##I a) {                                                          \
        return decode_float8(to_i32_##I(a), 3);                                                    \
    }                                                                                              \
    INLINE vf32 decode_e5m2_##I(v##I a) {                                                          \
        return decode_float8(to_i32_##I(a), 2);                                                    \
    }                                                                                              \
    IF_WIDE(INLINE vi64 bits_f64_##F(v##F a) { return (vi64)to_f64_##F(a); })                      \
    IF_WIDE(INLINE vf64 decode_f64_##I(v##I a) { return (vf64)to_i64_##I(a); })

DEFINE_BIT_CASTS(f32, i32)
#if HAS_64_BIT_LANES
DEFINE_BIT_CASTS(f64, i64)
#endif
