// What generated CPU kernels use beside the vector layer. Their source begins with this text.
#pragma once

#include "runtime/cpu/vector/scalar.h"
#include "runtime/cpu/vector/transpose.h"
#include "runtime/cpu/vector/vector.h"
#include "runtime/cpu/walk.h"

INLINE vi32 from_bits_i32(u64 bits) {
    return splat_i32((i32)bits);
}

INLINE vf32 from_bits_f32(u64 bits) {
    return (vf32)from_bits_i32(bits);
}

#if HAS_64_BIT_LANES
INLINE vi64 from_bits_i64(u64 bits) {
    return splat_i64((i64)bits);
}

INLINE vf64 from_bits_f64(u64 bits) {
    return (vf64)from_bits_i64(bits);
}
#endif

// ---- bfloat16, as source/roundings.c chooses ----

// For a value that is a bfloat16 already.
DEFINE_STORAGE(upper_half, 16, f32, 32, unpack_bf16, pack_upper_halves)

#if HAS_AVX512
// A whole rounding is only five instructions here, so each one sees to its own NaNs.
#define with_usual_nans(a) (a)
#define with_short_nans(a) (a)
#define round_bf16_keeping_nans round_bf16_f32
#else
INLINE vf32 with_usual_nans(vf32 a) {
    return (vf32)with_nans_of(a, (vu32)a);
}

INLINE vf32 with_short_nans(vf32 a) {
    return blend_f32(a != a, splat_f32(__builtin_nanf("")), a);
}

// As round_bf16_f32, if every NaN is short: its lower half is 0, so rounding leaves it as it is.
// Ties are first rounded up, and then lose their last bit. A lower half of 0x8000 is the least
// 16-bit integer, and no upper half is less than that.
INLINE vf32 round_bf16_keeping_nans(vf32 a) {
    typedef i16 halves VECTOR_OF(LANES * 4);
    halves limits = (halves)splat_i32(0x80008001);
#if HAS_AVX2
    __asm__("" : "+x"(limits)); // Or gcc would compare in two instructions.
#endif
    const vu32 is_tie = (vu32)((halves)a < limits);
    return (vf32)(((vu32)a + 0x8000) & (0xffff0000 - is_tie));
}
#endif

// ---- Prefetching ----

// All the lines of a vector some way ahead, if its elements are `step` bytes apart and that is
// close.
INLINE void prefetch_strided(const void *first, i64 step, i64 distance) {
    for (i64 line = 0; step <= 32 && line < step * LANES; line += 64)
        PREFETCH(first, distance + line);
}

// The hardware follows a long row by itself, once that has begun.
INLINE void prefetch_row(const void *first, i64 bytes) {
    const i64 wanted = least(bytes, 1024);
    for (i64 at = 0; at < wanted; at += 64) __builtin_prefetch((const char *)first + at);
    __builtin_prefetch((const char *)first + wanted - 1);
}
