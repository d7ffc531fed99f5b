// Casts between the compute types, and to and from the narrow types that only memory holds.
// A float that an integer cannot hold gives the most negative integer, as it does on x86.
#pragma once

#include "runtime/cpu/vector/instructions.h"

// gcc 12 splits a widening __builtin_convertvector in halves, so x86 names the instruction.
#if HAS_AVX2
#define RETURN_CONVERTED(type, instruction) RETURN_UNARY(type, instruction)
#else
#define RETURN_CONVERTED(type, instruction) return __builtin_convertvector(a, type)
#endif

// ---- Between 32 and 64 bits, a part at a time ----

INLINE part_f64 widen_floats(part_f32 a) {
    RETURN_CONVERTED(part_f64, "vcvtps2pd");
}

INLINE part_f32 narrow_floats(part_f64 a) {
    return __builtin_convertvector(a, part_f32);
}

INLINE part_i64 widen_integers(part_i32 a) {
    RETURN_CONVERTED(part_i64, "vpmovsxdq");
}

INLINE part_i32 narrow_integers(part_i64 a) {
#if HAS_AVX512
    RETURN_UNARY(part_i32, "vpmovqd");
#elif HAS_AVX2
    typedef i32 halves VECTOR_OF(VECTOR_BYTES);
    return __builtin_shufflevector((halves)a, (halves)a, 0, 2, 4, 6);
#else
    return __builtin_convertvector(a, part_i32);
#endif
}

INLINE part_f64 widen_to_floats(part_i32 a) {
    RETURN_CONVERTED(part_f64, "vcvtdq2pd");
}

INLINE part_i32 narrow_to_integers(part_f64 a) {
#if HAS_AVX2
    RETURN_UNARY(part_i32, "vcvttpd2dq");
#else
    const part_i64 fits = (a > -0x1p31) & (a < 0x1p31);
    const part_i64 lowest = (part_i64)(-0x1p31 - (part_f64){0});
    return __builtin_convertvector((part_f64)(((part_i64)a & fits) | (lowest & ~fits)), part_i32);
#endif
}

// ---- Compute types ----

#define DEFINE_CAST(TO, FROM, expression)                                                          \
    INLINE v##TO to_##TO##_##FROM(v##FROM a) {                                                     \
        return expression;                                                                         \
    }

DEFINE_CAST(i32, i32, a)
DEFINE_CAST(f32, f32, a)
DEFINE_CAST(f32, i32, __builtin_convertvector(a, vf32))

INLINE vi32 to_i32_f32(vf32 a) {
#if !HAS_AVX2
    a = blend_f32((a > -0x1p31F) & (a < 0x1p31F), a, splat_f32(-0x1p31F));
#endif
    RETURN_CONVERTED(vi32, "vcvttps2dq");
}

#if HAS_64_BIT_LANES
DEFINE_CAST(i64, i64, a)
DEFINE_CAST(f64, f64, a)
DEFINE_CAST(i64, i32, widen_integers(a))
DEFINE_CAST(f64, i32, widen_to_floats(a))
DEFINE_CAST(f64, f32, widen_floats(a))
DEFINE_CAST(i32, i64, narrow_integers(a))
DEFINE_CAST(f32, i64, __builtin_convertvector(a, vf32))
DEFINE_CAST(f64, i64, __builtin_convertvector(a, vf64))
DEFINE_CAST(i32, f64, narrow_to_integers(a))
DEFINE_CAST(f32, f64, narrow_floats(a))

INLINE vi64 to_i64_f64(vf64 a) {
#if HAS_AVX512
    RETURN_UNARY(vi64, "vcvttpd2qq");
#else
    a = blend_f64((a > -0x1p63) & (a < 0x1p63), a, splat_f64(-0x1p63));
    return __builtin_convertvector(a, vi64);
#endif
}

DEFINE_CAST(i64, f32, to_i64_f64(widen_floats(a)))
#endif

// ---- Narrow types ----

// Elements as memory holds them. On x86 they sit at the bottom of a whole register.
#if HAS_AVX2
typedef u8 packed8 VECTOR_OF(16);
typedef u16 packed16 VECTOR_OF(LANES == 16 ? 32 : 16);
#else
typedef u8 packed8 VECTOR_OF(LANES);
typedef u16 packed16 VECTOR_OF(LANES * 2);
#endif

INLINE vi32 unpack_u8(packed8 a) {
    RETURN_CONVERTED(vi32, "vpmovzxbd");
}

INLINE vi32 unpack_u16(packed16 a) {
    RETURN_CONVERTED(vi32, "vpmovzxwd");
}

INLINE vi32 unpack_i8(packed8 a) {
#if HAS_AVX2
    RETURN_UNARY(vi32, "vpmovsxbd");
#else
    return (unpack_u8(a) ^ 0x80) - 0x80;
#endif
}

INLINE vi32 unpack_i16(packed16 a) {
#if HAS_AVX2
    RETURN_UNARY(vi32, "vpmovsxwd");
#else
    return (unpack_u16(a) ^ 0x8000) - 0x8000;
#endif
}

#if HAS_AVX2 && !HAS_AVX512
// The first `size` bytes from `offset` of every lane, side by side. A byte shuffle stays within
// each 16 bytes, so a shuffle of words brings the two halves together.
INLINE packed8 pack_bytes(vi32 a, int offset, int size) {
    const vi32 words = iota_i32() & 3;
    const vi32 b = size == 1 ? splat_i32(0x0c080400) : (words & 1) * 0x08080808 + 0x05040100;
    __asm__("vpshufb %2, %1, %0" : "=x"(a) : "x"(a), "x"(b + offset * 0x01010101));
#if LANES == 8
    return (packed8)(size == 1 ? __builtin_shufflevector(a, a, 0, 4, 0, 4)
                               : __builtin_shufflevector(a, a, 0, 1, 4, 5));
#else
    return (packed8)a;
#endif
}
#endif

INLINE packed8 pack_8(vi32 a) {
#if HAS_AVX2 && !HAS_AVX512
    return pack_bytes(a, 0, 1);
#else
    RETURN_CONVERTED(packed8, "vpmovdb");
#endif
}

INLINE packed16 pack_16(vi32 a) {
#if HAS_AVX2 && !HAS_AVX512
    return (packed16)pack_bytes(a, 0, 2);
#else
    RETURN_CONVERTED(packed16, "vpmovdw");
#endif
}

INLINE vf32 unpack_f16(packed16 a) {
#if HAS_AVX2
    RETURN_UNARY(vf32, "vcvtph2ps");
#else
    const vu32 bits = (vu32)unpack_u16(a);
    const vi32 magnitude = (vi32)bits & 0x7fff;
    const vi32 normal = (magnitude << 13) + ((127 - 15) << 23);
    const vi32 denormal = (vi32)(to_f32_i32(magnitude) * 0x1p-24F);
    const vi32 special = (magnitude >= 0x7c00) & 0x7f800000;
    return (vf32)(blend_i32(magnitude < 0x400, denormal, normal) | special |
                  (vi32)(bits >> 15 << 31));
#endif
}

INLINE packed16 pack_f16(vf32 a) {
#if HAS_AVX2
    RETURN_UNARY(packed16, "vcvtps2ph $0,");
#else
    const vi32 magnitude = (vi32)a & 0x7fffffff;
    const vi32 rebiased = magnitude - ((127 - 15) << 23);
    vi32 bits = (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13;
    // Floats near a half are 2^-24 apart, as denormal halves are, so the addition does the
    // rounding.
    bits = blend_i32(rebiased < 1 << 23, (vi32)((vf32)magnitude + 0.5F) & 0x7ff, bits);
    bits = blend_i32(bits > 0x7c00, splat_i32(0x7c00), bits) | ((magnitude > 0x7f800000) & 0x200);
    return pack_16(bits | ((vi32)a >> 16 & 0x8000));
#endif
}

#if HAS_AVX2 && LANES == 8
INLINE vi32 in_both_halves(packed16 a) {
#if __has_builtin(__builtin_ia32_vbroadcastsi256)
    typedef long long pair VECTOR_OF(16);
    return (vi32)__builtin_ia32_vbroadcastsi256((pair)a);
#else
    return (vi32)__builtin_shufflevector(a, a, INDICES_8(0), INDICES_8(0));
#endif
}
#endif

INLINE vf32 unpack_bf16(packed16 a) {
#if HAS_AVX512 && LANES == 16
    // One shuffle, into the upper halves. %g names the whole of the register that `a` is half of.
    vf32 result;
    __asm__("vpermw %g1, %2, %0%{%3%}%{z%}"
            : "=v"(result)
            : "v"(a), "v"(iota_i32() << 16), "Yk"(0xaaaaaaaa));
    return result;
#elif HAS_AVX2 && LANES == 8
    // Loading into both halves of a register costs no arithmetic, and one shuffle then does it all.
    vi32 result;
    __asm__("vpshufb %2, %1, %0"
            : "=x"(result)
            : "x"(in_both_halves(a)), "xm"(iota_i32() * 0x02020000 + 0x01008080));
    return (vf32)result;
#else
    return (vf32)((vu32)unpack_u16(a) << 16);
#endif
}

// `bits`, but with this instruction set's one NaN wherever `a` has any.
INLINE vu32 with_nans_of(vf32 a, vu32 bits) {
#if HAS_AVX512
    // This table puts a quiet NaN wherever `a` has either kind, and leaves the other lanes alone.
    __asm__("vfixupimmps $0, %2, %1, %0" : "+v"(bits) : "v"(a), "v"(splat_i32(0x33)));
    return bits;
#else
    const vi32 is_nan = a != a; // NOLINT(misc-redundant-expression)
    return bits | (vu32)is_nan;
#endif
}

// The nearest bfloat16 in the upper half of each lane, and rubbish in the lower.
INLINE vu32 bf16_in_upper_half(vf32 a) {
    const vu32 bits = (vu32)a;
#if HAS_AVX512
    vu32 rounded = bits + 0x7fff;
    u16 odd;
    __asm__("vptestmd %2, %1, %0" : "=Yk"(odd) : "v"(bits), "v"(splat_i32(0x10000)));
    __asm__("vpaddd %2, %1, %0%{%3%}"
            : "+v"(rounded)
            : "v"(bits), "v"(splat_i32(0x8000)), "Yk"(odd));
    return with_nans_of(a, rounded);
#else
    return with_nans_of(a, bits + 0x7fff + (bits >> 16 & 1));
#endif
}

INLINE packed16 pack_upper_halves(vf32 a) {
    vu32 rounded = (vu32)a;
#if HAS_AVX512
    const vi32 odd_halves = iota_i32() * 0x40004 + 0x30001;
    __asm__("vpermw %1, %2, %0" : "=v"(rounded) : "v"(rounded), "v"(odd_halves));
#if LANES == 16
    return (packed16)part_of((vi32)rounded, 0);
#else
    return (packed16)__builtin_shufflevector(rounded, rounded, INDICES_4(0));
#endif
#elif HAS_AVX2
    return (packed16)pack_bytes((vi32)rounded, 2, 2);
#else
    return pack_16((vi32)(rounded >> 16));
#endif
}

INLINE packed16 pack_bf16(vf32 a) {
    return pack_upper_halves((vf32)bf16_in_upper_half(a));
}

#define DEFINE_ROUNDING(T)                                                                         \
    INLINE v##T round_f32_##T(v##T a) {                                                            \
        return to_##T##_f32(to_f32_##T(a));                                                        \
    }                                                                                              \
    INLINE v##T round_f16_##T(v##T a) {                                                            \
        return to_##T##_f32(unpack_f16(pack_f16(to_f32_##T(a))));                                  \
    }                                                                                              \
    INLINE v##T round_bf16_##T(v##T a) {                                                           \
        return to_##T##_f32((vf32)(bf16_in_upper_half(to_f32_##T(a)) & 0xffff0000));               \
    }                                                                                              \
    INLINE vi32 bits_f16_##T(v##T a) {                                                             \
        return unpack_u16(pack_f16(to_f32_##T(a)));                                                \
    }                                                                                              \
    INLINE vi32 bits_bf16_##T(v##T a) {                                                            \
        return (vi32)(bf16_in_upper_half(to_f32_##T(a)) >> 16);                                    \
    }

DEFINE_ROUNDING(f32)
#if HAS_64_BIT_LANES
DEFINE_ROUNDING(f64)
#endif

// ---- Rounding at random ----

INLINE vf32 dither_bf16_i32(vi32 a, vi32 noise) {
    return (vf32)(with_nans_of((vf32)a, (vu32)a + ((vu32)noise >> 16)) & 0xffff0000);
}

// Denormal halves are as far apart as the least normal ones, so they are lifted among those. What
// is too large for a half is left finite, for the conversion that follows to see to.
INLINE vf32 unbounded_dither_f16(vi32 a, vi32 noise) {
    const vi32 magnitude = a & 0x7fffffff, least_normal = (vi32)splat_f32(0x1p-14F);
    const vf32 lift = (vf32)((magnitude < least_normal) & least_normal);
    const vu32 cut = ((vu32)((vf32)magnitude + lift) + ((vu32)noise >> 19)) & ~0x1fffU;
    const vu32 rounded = (vu32)((vf32)cut - lift) | (vu32)(a ^ magnitude);
    return (vf32)with_nans_of((vf32)a, rounded);
}

INLINE vf32 dither_f16_i32(vi32 a, vi32 noise) {
    return round_f16_f32(unbounded_dither_f16(a, noise));
}

#if HAS_64_BIT_LANES
INLINE vf32 dither_bf16_i64(vi64 a, vi64 noise) {
    return dither_bf16_i32(to_i32_i64(a), to_i32_i64(noise));
}

INLINE vf32 dither_f16_i64(vi64 a, vi64 noise) {
    return dither_f16_i32(to_i32_i64(a), to_i32_i64(noise));
}
#endif
