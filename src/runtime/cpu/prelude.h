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
