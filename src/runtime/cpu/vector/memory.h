// Loads and stores. For each storage type S:
//
//     load_S(from, count)                         store_S(to, vector, count)
//     load_strided_S(from, stride, count)         store_strided_S(to, stride, vector, count)
//     load_indexed_S(from, indices, count)
//     broadcast_S(from)                           stream_S(to, vector)
//     load_interleaved_S(from, members, member)   store_interleaved_S(to, members, streams,
//     vectors)
//
// They touch `count` elements, from 1 to LANES, and not a byte more. Other lanes read as zero.
// Strides and indices are in elements. stream_S bypasses the cache, needs `to` aligned to LANES
// elements, and must be followed by stream_fence before another thread reads. The last two move
// whole vectors whose elements take turns in memory. They touch all the members, and need a
// constant number of them.
#pragma once

#include "runtime/cpu/vector/interleave.h"

// S has BITS bits and computes as T. `unpack` and `pack` are functions or casts.
#define DEFINE_STORAGE(S, BITS, T, unpack, pack)                                                   \
    IF_WIDE(INLINE v##T load_indexed_##S(const void *from, vi64 indices, int count) {              \
        u##BITS elements[LANES] = {0};                                                             \
        for (int lane = 0; lane < count; lane++)                                                   \
            elements[lane] = ((const any_u##BITS *)from)[indices[lane]];                           \
        return unpack(read_##BITS(elements, LANES));                                               \
    })                                                                                             \
    INLINE v##T load_##S(const void *from, int count) {                                            \
        return unpack(read_##BITS(from, count));                                                   \
    }                                                                                              \
    INLINE v##T load_strided_##S(const void *from, i64 stride, int count) {                        \
        return unpack(gather_##BITS(from, stride, count));                                         \
    }                                                                                              \
    INLINE v##T broadcast_##S(const void *from) {                                                  \
        return unpack(*(const any_u##BITS *)from + (packed##BITS){0});                             \
    }                                                                                              \
    INLINE void store_##S(void *to, v##T a, int count) {                                           \
        write_##BITS(to, pack(a), count);                                                          \
    }                                                                                              \
    INLINE void store_strided_##S(void *to, i64 stride, v##T a, int count) {                       \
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

DEFINE_STORAGE(u8, 8, i32, unpack_u8, pack_8)
DEFINE_STORAGE(i8, 8, i32, unpack_i8, pack_8)
DEFINE_STORAGE(i16, 16, i32, unpack_i16, pack_16)
DEFINE_STORAGE(i32, 32, i32, (vi32), (packed32))
DEFINE_STORAGE(f16, 16, f32, unpack_f16, pack_f16)
DEFINE_STORAGE(bf16, 16, f32, unpack_bf16, pack_bf16)
DEFINE_STORAGE(f32, 32, f32, (vf32), (packed32))
#if HAS_64_BIT_LANES
DEFINE_STORAGE(i64, 64, i64, (vi64), (packed64))
DEFINE_STORAGE(f64, 64, f64, (vf64), (packed64))
#endif
