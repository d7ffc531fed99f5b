// Loads and stores whose lanes each have an index of their own. For each storage type S, and each
// integer type I:
//
//     load_indexed_S_I(from, stride, indices, count)
//     store_indexed_S_I(to, stride, indices, vector, mask, count)
//
// Lane i is element indices[i] + i * stride. Only the first `count` lanes touch memory, and a store
// leaves out those whose mask is 0. A load may read the elements that lie between those it wants.
#pragma once

#include "runtime/cpu/vector/arithmetic.h"
#include "runtime/cpu/vector/memory.h"

// ---- Elements anywhere ----

#define DEFINE_BY_LANES(BITS, I)                                                                   \
    INLINE packed##BITS read_lanes_##BITS##_##I(const void *from, i64 stride, v##I indices,        \
                                                int count) {                                       \
        packed##BITS elements = {0};                                                               \
        EACH_LANE(BITS, LANES,                                                                     \
                  elements[lane] = ((const any_u##BITS *)from)[indices[lane] + lane * stride])     \
        return elements;                                                                           \
    }                                                                                              \
    INLINE void write_lanes_##BITS##_##I(void *to, i64 stride, v##I indices,                       \
                                         packed##BITS elements, vi32 mask, int count) {            \
        for (int lane = 0; lane < count; lane++)                                                   \
            if (mask[lane]) ((any_u##BITS *)to)[indices[lane] + lane * stride] = elements[lane];   \
    }

#define DEFINE_WIDTHS_BY_LANES(I)                                                                  \
    DEFINE_BY_LANES(8, I)                                                                          \
    DEFINE_BY_LANES(16, I) DEFINE_BY_LANES(32, I) IF_WIDE(DEFINE_BY_LANES(64, I))

DEFINE_WIDTHS_BY_LANES(i32)
#if HAS_64_BIT_LANES
DEFINE_WIDTHS_BY_LANES(i64)
#endif

// ---- Elements close together ----

// Resizing, padding and pooling read runs of neighbours. One or two plain loads hold all of those,
// and a shuffle puts them in their lanes, at a fraction of the cost of a load for each.
typedef struct neighbours {
    i64 first; // The element of lane 0.
    int span;  // From there to the last lane's, or 0 if they are not all between and close.
    vi32 places;
} neighbours;

#define DEFINE_NEIGHBOURS(I, BITS)                                                                 \
    INLINE neighbours neighbours_##I(i64 stride, v##I indices, int count) {                        \
        const u64 last = (u64)indices[count - 1] - (u64)indices[0] + (u64)stride * (count - 1);    \
        if (!HAS_AVX2 || last >= 2 * LANES || (u64)stride >= 2 * LANES) return (neighbours){0};    \
        const vu##BITS places = (vu##BITS)sub_##I(indices, first_##I(indices)) +                   \
                                (vu##BITS)iota_##I() * (u##BITS)stride;                            \
        const v##I strays = (places > (u##BITS)last) & (iota_##I() < count);                       \
        return (neighbours){indices[0], any_lane(to_i32_##I(strays)) ? 0 : (int)last + 1,          \
                            to_i32_##I((v##I)places)};                                             \
    }

DEFINE_NEIGHBOURS(i32, 32)
#if HAS_64_BIT_LANES
DEFINE_NEIGHBOURS(i64, 64)
#endif

// ---- By storage ----

#define DEFINE_INDEXED_BY(I, S, BITS, T, T_BITS, unpack, pack)                                     \
    INLINE v##T load_indexed_##S##_##I(const void *from, i64 stride, v##I indices, int count) {    \
        const neighbours near = neighbours_##I(stride, indices, count);                            \
        if (near.span == 0) return unpack(read_lanes_##BITS##_##I(from, stride, indices, count));  \
        const u##BITS *first = (const u##BITS *)from + near.first;                                 \
        const vi##T_BITS places = to_i##T_BITS##_i32(near.places);                                 \
        if (near.span <= LANES) return SHUFFLE(load_##S(first, near.span), places);                \
        return blend_##T(places < LANES, SHUFFLE(load_##S(first, LANES), places),                  \
                         SHUFFLE(load_##S(first + LANES, near.span - LANES), places));             \
    }                                                                                              \
    INLINE void store_indexed_##S##_##I(void *to, i64 stride, v##I indices, v##T a, vi32 mask,     \
                                        int count) {                                               \
        write_lanes_##BITS##_##I(to, stride, indices, pack(a), mask, count);                       \
    }

#define DEFINE_INDEXED(...)                                                                        \
    DEFINE_INDEXED_BY(i32, __VA_ARGS__) IF_WIDE(DEFINE_INDEXED_BY(i64, __VA_ARGS__))

EACH_STORAGE(DEFINE_INDEXED)
