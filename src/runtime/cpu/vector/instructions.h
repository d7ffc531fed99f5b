// The float operations that vector extensions cannot spell. One line of assembly serves every
// register width and both compilers, where builtins differ by width, compiler and version.
#pragma once

#include "runtime/cpu/vector/types.h"

// The bodies of functions of `a`, or of `a` and `b`.
#define RETURN_UNARY(type, instruction)                                                            \
    type result;                                                                                   \
    __asm__(instruction " %1, %0" : "=v"(result) : "v"(a));                                        \
    return result
#define RETURN_BINARY(type, instruction)                                                           \
    type result;                                                                                   \
    __asm__(instruction " %2, %1, %0" : "=v"(result) : "v"(a), "v"(b));                            \
    return result
#define RETURN_EACH_LANE(type, expression)                                                         \
    type result = {0};                                                                             \
    for (int lane = 0; lane < LANES; lane++) result[lane] = expression;                            \
    return result

#if HAS_AVX2
#define UNARY_BODY(T, instruction, function) RETURN_UNARY(v##T, instruction)
#define PICK_BODY(T, instruction, mask) RETURN_BINARY(v##T, instruction)
#else
#define UNARY_BODY(T, instruction, function) RETURN_EACH_LANE(v##T, function(a[lane]))
#define PICK_BODY(T, instruction, mask) return blend_##T(mask, a, b)
#endif

#if HAS_AVX512
#define ROUND "vrndscale"
#else
#define ROUND "vround"
#endif

// `greater` and `lesser` give `b` if either operand is NaN.
#define DEFINE_INSTRUCTIONS(T, PACKED, F)                                                          \
    INLINE v##T sqrt_##T(v##T a) {                                                                 \
        UNARY_BODY(T, "vsqrt" PACKED, __builtin_sqrt##F);                                          \
    }                                                                                              \
    INLINE v##T rint_##T(v##T a) {                                                                 \
        UNARY_BODY(T, ROUND PACKED " $8,", __builtin_rint##F);                                     \
    }                                                                                              \
    INLINE v##T floor_##T(v##T a) {                                                                \
        UNARY_BODY(T, ROUND PACKED " $9,", __builtin_floor##F);                                    \
    }                                                                                              \
    INLINE v##T ceil_##T(v##T a) {                                                                 \
        UNARY_BODY(T, ROUND PACKED " $10,", __builtin_ceil##F);                                    \
    }                                                                                              \
    INLINE v##T trunc_##T(v##T a) {                                                                \
        UNARY_BODY(T, ROUND PACKED " $11,", __builtin_trunc##F);                                   \
    }                                                                                              \
    INLINE v##T greater_##T(v##T a, v##T b) {                                                      \
        PICK_BODY(T, "vmax" PACKED, a > b);                                                        \
    }                                                                                              \
    INLINE v##T lesser_##T(v##T a, v##T b) {                                                       \
        PICK_BODY(T, "vmin" PACKED, a < b);                                                        \
    }

DEFINE_INSTRUCTIONS(f32, "ps", f)

// A builtin here lets the compiler choose which operand to overwrite, and fold loads and signs.
INLINE vf32 fma_f32(vf32 a, vf32 b, vf32 c) {
#if __has_builtin(__builtin_elementwise_fma)
    return __builtin_elementwise_fma(a, b, c);
#elif !HAS_AVX2
    RETURN_EACH_LANE(vf32, __builtin_fmaf(a[lane], b[lane], c[lane]));
#elif LANES == 16
    return __builtin_ia32_vfmaddps512_mask(a, b, c, 0xffff, 4);
#elif LANES == 8
    return __builtin_ia32_vfmaddps256(a, b, c);
#else
    return __builtin_ia32_vfmaddps(a, b, c);
#endif
}

INLINE int any_lane(vi32 mask) {
#if HAS_AVX512
    u16 bits;
    __asm__("vpmovd2m %1, %0" : "=k"(bits) : "v"(mask));
#elif HAS_AVX2
    int bits;
    __asm__("vmovmskps %1, %0" : "=r"(bits) : "x"(mask));
#else
    int bits = 0;
    for (int lane = 0; lane < LANES; lane++) bits |= mask[lane];
#endif
    return bits != 0;
}

#if HAS_64_BIT_LANES
DEFINE_INSTRUCTIONS(f64, "pd", )

INLINE vf64 fma_f64(vf64 a, vf64 b, vf64 c) {
#if __has_builtin(__builtin_elementwise_fma)
    return __builtin_elementwise_fma(a, b, c);
#elif HAS_AVX512
    return __builtin_ia32_vfmaddpd512_mask(a, b, c, 0xff, 4);
#elif HAS_AVX2
    return __builtin_ia32_vfmaddpd256(a, b, c);
#else
    RETURN_EACH_LANE(vf64, __builtin_fma(a[lane], b[lane], c[lane]));
#endif
}
#endif
