// Loads and stores. For each storage type S:
//
//     load_S(from, count)                         store_S(to, vector, count)
//     load_strided_S(from, stride, count)         store_strided_S(to, stride, vector, count)
//     broadcast_S(from)                           stream_S(to, vector)
//     load_interleaved_S(from, members, member)   store_interleaved_S(to, members, streams,
//     vectors)
//
// They touch `count` elements, from 1 to LANES, and nothing beyond them. Other lanes read as zero.
// Strides are in elements. stream_S bypasses the cache, needs `to` aligned to LANES
// elements, and must be followed by stream_fence before another thread reads. The last two move
// whole vectors whose elements take turns in memory. They touch all the members, and need a
// constant number of them.
#pragma once

#include "runtime/cpu/vector/float8.h"
#include "runtime/cpu/vector/interleave.h"

// X(S, its bits, the type that it computes as, that type's bits, unpack, pack). The last two are
// functions or casts.
// clang-format off
#define EACH_STORAGE(X)                                                                            \
    X(u8, 8, i32, 32, unpack_u8, pack_8)                                                           \
    X(i8, 8, i32, 32, unpack_i8, pack_8)                                                           \
    X(i16, 16, i32, 32, unpack_i16, pack_16)                                                       \
    X(i32, 32, i32, 32, (vi32), (packed32))                                                        \
    X(e4m3, 8, f32, 32, unpack_e4m3, pack_e4m3)                                                    \
    X(e5m2, 8, f32, 32, unpack_e5m2, pack_e5m2)                                                    \
    X(f16, 16, f32, 32, unpack_f16, pack_f16)                                                      \
    X(bf16, 16, f32, 32, unpack_bf16, pack_bf16)                                                   \
    X(f32, 32, f32, 32, (vf32), (packed32))                                                        \
    IF_WIDE(X(i64, 64, i64, 64, (vi64), (packed64)))                                               \
    IF_WIDE(X(f64, 64, f64, 64, (vf64), (packed64)))
// clang-format on

#define DEFINE_STORAGE(S, BITS, T, T_BITS, unpack, pack)                                           \
    INLINE v##T load_##S(const void *from, int count) {                                            \
        return unpack(read_##BITS(from, count));                                                   \
    }                                                                                              \
    /* Each lane is the element at its place in a run of up to two vectors. */                     \
    INLINE v##T load_picked_##S(const u##BITS *run, int span, vi32 narrow_places) {                \
        const vi##T_BITS places = to_i##T_BITS##_i32(narrow_places);                               \
        if (span < LANES) return SHUFFLE(load_##S(run, span), places);                             \
        const int last = span - LANES;                                                             \
        return blend_##T(places < LANES, SHUFFLE(load_##S(run, LANES), places),                    \
                         SHUFFLE(load_##S(run + last, LANES), places - last));                     \
    }                                                                                              \
    INLINE v##T load_strided_##S(const void *from, i64 stride, int count) {                        \
        if (HAS_AVX2 && count == LANES && stride == -1)                                            \
            return load_picked_##S((const u##BITS *)from - (LANES - 1), LANES,                     \
                                   LANES - 1 - iota_i32());                                        \
        if (HAS_AVX2 && count == LANES && stride == 2)                                             \
            return load_picked_##S(from, 2 * LANES - 1, 2 * iota_i32());                           \
        return unpack(gather_##BITS(from, stride, count));                                         \
    }                                                                                              \
    INLINE v##T broadcast_##S(const void *from) {                                                  \
        return unpack(*(const any_u##BITS *)from + (packed##BITS){0});                             \
    }                                                                                              \
    INLINE void store_##S(void *to, v##T a, int count) {                                           \
        write_##BITS(to, pack(a), count);                                                          \
    }                                                                                              \
    INLINE void store_strided_##S(void *to, i64 stride, v##T a, int count) {                       \
        if (HAS_AVX2 && count == LANES && stride == -1)                                            \
            return store_##S((u##BITS *)to - (LANES - 1),                                          \
                             SHUFFLE(a, LANES - 1 - iota_i##T_BITS()), LANES);                     \
        scatter_##BITS(to, stride, pack(a), count);                                                \
    }                                                                                              \
    INLINE void stream_##S(void *to, v##T a) {                                                     \
        write_past_cache_##BITS(to, pack(a));                                                      \
    }                                                                                              \
    INLINE v##T load_interleaved_##S(const void *from, int members, int member) {                  \
        return unpack(read_member_##BITS(from, members, member));                                  \
    }                                                                                              \
    INLINE void store_interleaved_##S(void *to, int members, int streams, const v##T *vectors) {   \
        packed##BITS elements[MOST_MEMBERS];                                                       \
        EACH_MEMBER(member, members) elements[member] = pack(vectors[member]);                     \
        write_members_##BITS(to, members, streams, elements);                                      \
    }

EACH_STORAGE(DEFINE_STORAGE)

// The numbers from `first`, `step` apart, as an index along a vector has. They wrap.
INLINE vi32 count_from_i32(i64 first, i64 step) {
    return (vi32)((u32)first + (vu32)iota_i32() * (u32)step);
}

#if HAS_64_BIT_LANES
INLINE vi64 count_from_i64(i64 first, i64 step) {
    return (vi64)((u64)first + (vu64)iota_i64() * (u64)step);
}
#endif
