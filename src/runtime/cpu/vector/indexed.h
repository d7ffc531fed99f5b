// Loads and stores whose lanes each have an index of their own. For each storage type S, and each
// integer type I:
//
//     load_indexed_S_I(from, stride, indices, count)
//     store_indexed_S_I(to, stride, indices, vector, mask, count)
//
// Lane i is element indices[i] + i * stride. Only the first `count` lanes touch memory, and a store
// leaves out those whose mask is 0. A load may read the elements that lie between those it wants.
//
// A load's two ways are load_neighbours_S, where neighbours_I has found a span, and load_far_S_I.
#pragma once

#include "runtime/cpu/vector/reduce.h"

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
    i64 first; // The lowest element.
    int span;  // From there to the highest, or 0 if that is more than two vectors.
    vi32 places;
} neighbours;

// Distances are from lane 0, which the spare lanes repeat.
#define DEFINE_NEIGHBOURS(I, BITS)                                                                 \
    INLINE neighbours neighbours_##I(i64 stride, v##I indices, int count) {                        \
        if (!HAS_AVX2 || (u64)stride + LANES > 2 * LANES) return (neighbours){0};                  \
        const v##I all = add_##I(sub_##I(indices, first_##I(indices)), count_from_##I(0, stride)); \
        const v##I distances = PADDED(I, BITS, all, count, 0);                                     \
        const v##I is_far = (vu##BITS)distances + 2 * LANES > 4 * LANES;                           \
        if (any_lane(to_i32_##I(is_far))) return (neighbours){0};                                  \
        const vi32 near = to_i32_##I(distances);                                                   \
        const int lowest = across_min_i32(near)[0], span = across_max_i32(near)[0] - lowest + 1;   \
        return (neighbours){(i64)indices[0] + lowest, span <= 2 * LANES ? span : 0,                \
                            near - lowest};                                                        \
    }

DEFINE_NEIGHBOURS(i32, 32)
#if HAS_64_BIT_LANES
DEFINE_NEIGHBOURS(i64, 64)
#endif

// ---- By storage ----

#define DEFINE_INDEXED_BY(I, S, BITS, T, T_BITS, unpack, pack)                                     \
    INLINE v##T load_indexed_##S##_##I(const void *from, i64 stride, v##I indices, int count) {    \
        const neighbours near = neighbours_##I(stride, indices, count);                            \
        if (near.span) return load_neighbours_##S(from, &near);                                    \
        return unpack(read_lanes_##BITS##_##I(from, stride, indices, count));                      \
    }                                                                                              \
    OUT_OF_LINE v##T load_far_##S##_##I(const void *from, i64 stride, v##I indices, int count) {   \
        return unpack(count == LANES ? read_lanes_##BITS##_##I(from, stride, indices, LANES)       \
                                     : read_lanes_##BITS##_##I(from, stride, indices, count));     \
    }                                                                                              \
    INLINE void store_indexed_##S##_##I(void *to, i64 stride, v##I indices, v##T a, vi32 mask,     \
                                        int count) {                                               \
        write_lanes_##BITS##_##I(to, stride, indices, pack(a), mask, count);                       \
    }

#define DEFINE_INDEXED(S, BITS, T, ...)                                                            \
    INLINE v##T load_neighbours_##S(const void *from, const neighbours *near) {                    \
        return load_picked_##S((const u##BITS *)from + near->first, near->span, near->places);     \
    }                                                                                              \
    DEFINE_INDEXED_BY(i32, S, BITS, T, __VA_ARGS__)                                                \
    IF_WIDE(DEFINE_INDEXED_BY(i64, S, BITS, T, __VA_ARGS__))

EACH_STORAGE(DEFINE_INDEXED)
