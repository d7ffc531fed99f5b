// Reductions. For R in sum, prod, max and min, and each type T, an accumulator_R_T holds one
// partial result a lane. Sums and products of f32 are held as doubles.
//
//     start_R_T()                        the identity
//     accumulate_R_T(total, a, count)    takes in the first `count` lanes of `a`
//     merge_R_T(total, other)            lane by lane
//     across_R_T(total)                  lane 0 of the result has all the lanes, combined by
//                                        halving: lane i with lane i + LANES / 2, and so on
//     finish_R_T(total)                  the results, as a vector of T
//     save_R_T(words, total, count)      to doubles, or to i64s for the integer types
//     restore_R_T(words, count)          and back, with the identity in the other lanes
#pragma once

#include "runtime/cpu/vector/arithmetic.h"
#include "runtime/cpu/vector/memory.h"

#define FOLD_AT(distance, total, iota, merge)                                                      \
    if ((distance) < sizeof(total) / sizeof(total)[0])                                             \
    (total) = merge(total, SHUFFLE(total, (iota) ^ (distance)))
#define FOLD_LANES(total, iota, merge)                                                             \
    FOLD_AT(8, total, iota, merge);                                                                \
    FOLD_AT(4, total, iota, merge);                                                                \
    FOLD_AT(2, total, iota, merge);                                                                \
    FOLD_AT(1, total, iota, merge)

// ---- Words ----

// One word of 8 bytes for each lane.
typedef struct lane_words {
    part_f64 parts[PARTS];
} lane_words;

INLINE void write_words(void *to, lane_words words, int count) {
    write_64(to, (packed64)words.parts[0], count < PART_LANES ? count : PART_LANES);
    if (PARTS == 2 && count > PART_LANES)
        write_64((u64 *)to + PART_LANES, (packed64)words.parts[PARTS - 1], count - PART_LANES);
}

INLINE lane_words read_words(const void *from, int count) {
    lane_words words = {{(part_f64)read_64(from, count < PART_LANES ? count : PART_LANES)}};
    if (PARTS == 2 && count > PART_LANES)
        words.parts[PARTS - 1] =
            (part_f64)read_64((const u64 *)from + PART_LANES, count - PART_LANES);
    return words;
}

// Puts `filler` in the lanes from `count` on, which hold zero.
INLINE lane_words fill_words(lane_words words, int count, f64 filler) {
    for (int part = 0; part < PARTS; part++) {
        const part_i64 empty = iota_part() >= count - part * PART_LANES;
        words.parts[part] =
            (part_f64)((part_i64)words.parts[part] | (empty & (part_i64)(filler - (part_f64){0})));
    }
    return words;
}

#define DEFINE_WORDS_32(T, WORD, widen, narrow)                                                    \
    INLINE lane_words to_words_##T(v##T a) {                                                       \
        lane_words words;                                                                          \
        words.parts[0] = (part_f64)widen((part_##T)part_of((vi32)a, 0));                           \
        if (PARTS == 2) words.parts[PARTS - 1] = (part_f64)widen((part_##T)part_of((vi32)a, 1));   \
        return words;                                                                              \
    }                                                                                              \
    INLINE v##T from_words_##T(lane_words words) {                                                 \
        const part_i32 parts[] = {(part_i32)narrow((part_##WORD)words.parts[0]),                   \
                                  (part_i32)narrow((part_##WORD)words.parts[PARTS - 1])};          \
        return (v##T)join_parts(parts);                                                            \
    }
#define DEFINE_WORDS_64(T)                                                                         \
    INLINE lane_words to_words_##T(v##T a) {                                                       \
        return (lane_words){{(part_f64)a}};                                                        \
    }                                                                                              \
    INLINE v##T from_words_##T(lane_words words) {                                                 \
        return (v##T)words.parts[0];                                                               \
    }

// ---- Accumulators ----

// The first `count` lanes of `a`, then `filler`. This keeps the mask off the accumulator's chain.
#define PADDED(T, BITS, a, count, filler)                                                          \
    (IS_FULL(count, LANES) ? (a) : blend_##T(iota_i##BITS() < (count), a, splat_##T(filler)))

// `neutral` leaves every value as it is. For a float sum that is -0.0, though the sum starts at 0.
#define DEFINE_REDUCTION(R, T, BITS, combine, identity, neutral)                                   \
    typedef v##T accumulator_##R##_##T;                                                            \
    INLINE v##T start_##R##_##T(void) {                                                            \
        return splat_##T(identity);                                                                \
    }                                                                                              \
    INLINE v##T merge_##R##_##T(v##T total, v##T other) {                                          \
        return combine##_##T(other, total);                                                        \
    }                                                                                              \
    INLINE v##T accumulate_##R##_##T(v##T total, v##T a, int count) {                              \
        return combine##_##T(PADDED(T, BITS, a, count, neutral), total);                           \
    }                                                                                              \
    INLINE v##T across_##R##_##T(v##T total) {                                                     \
        FOLD_LANES(total, iota_i##BITS(), merge_##R##_##T);                                        \
        return total;                                                                              \
    }                                                                                              \
    INLINE v##T finish_##R##_##T(v##T total) {                                                     \
        return total;                                                                              \
    }                                                                                              \
    INLINE void save_##R##_##T(void *words, v##T total, int count) {                               \
        write_words(words, to_words_##T(total), count);                                            \
    }                                                                                              \
    INLINE v##T restore_##R##_##T(const void *words, int count) {                                  \
        const v##T saved = from_words_##T(read_words(words, count));                               \
        return PADDED(T, BITS, saved, count, identity);                                            \
    }

INLINE part_f64 sum_of_parts(part_f64 a, part_f64 b) {
    return a + b;
}

INLINE part_f64 prod_of_parts(part_f64 a, part_f64 b) {
    return a * b;
}

#define DEFINE_REDUCTION_IN_DOUBLES(R, identity, neutral)                                          \
    typedef lane_words accumulator_##R##_f32;                                                      \
    INLINE lane_words start_##R##_f32(void) {                                                      \
        return fill_words((lane_words){0}, 0, identity);                                           \
    }                                                                                              \
    INLINE lane_words merge_##R##_f32(lane_words total, lane_words other) {                        \
        total.parts[0] = R##_of_parts(total.parts[0], other.parts[0]);                             \
        if (PARTS == 2)                                                                            \
            total.parts[PARTS - 1] = R##_of_parts(total.parts[PARTS - 1], other.parts[PARTS - 1]); \
        return total;                                                                              \
    }                                                                                              \
    INLINE lane_words accumulate_##R##_f32(lane_words total, vf32 a, int count) {                  \
        return merge_##R##_f32(total, to_words_f32(PADDED(f32, 32, a, count, neutral)));           \
    }                                                                                              \
    INLINE lane_words across_##R##_f32(lane_words total) {                                         \
        part_f64 low = total.parts[0];                                                             \
        if (PARTS == 2) low = R##_of_parts(low, total.parts[PARTS - 1]);                           \
        FOLD_LANES(low, iota_part(), R##_of_parts);                                                \
        total.parts[0] = low;                                                                      \
        return total;                                                                              \
    }                                                                                              \
    INLINE vf32 finish_##R##_f32(lane_words total) {                                               \
        return from_words_f32(total);                                                              \
    }                                                                                              \
    INLINE void save_##R##_f32(void *words, lane_words total, int count) {                         \
        write_words(words, total, count);                                                          \
    }                                                                                              \
    INLINE lane_words restore_##R##_f32(const void *words, int count) {                            \
        return fill_words(read_words(words, count), count, identity);                              \
    }

#define DEFINE_EXTREMES(T, BITS, lowest, highest)                                                  \
    DEFINE_REDUCTION(max, T, BITS, max, lowest, lowest)                                            \
    DEFINE_REDUCTION(min, T, BITS, min, highest, highest)
#define DEFINE_INTEGER_REDUCTIONS(T, BITS)                                                         \
    DEFINE_REDUCTION(sum, T, BITS, add, 0, 0)                                                      \
    DEFINE_REDUCTION(prod, T, BITS, mul, 1, 1)                                                     \
    DEFINE_EXTREMES(T, BITS, ~__INT##BITS##_MAX__, __INT##BITS##_MAX__)

DEFINE_WORDS_32(i32, i64, widen_integers, narrow_integers)
DEFINE_INTEGER_REDUCTIONS(i32, 32)

DEFINE_WORDS_32(f32, f64, widen_floats, narrow_floats)
DEFINE_REDUCTION_IN_DOUBLES(sum, 0.0, -0.0F)
DEFINE_REDUCTION_IN_DOUBLES(prod, 1.0, 1.0F)
DEFINE_EXTREMES(f32, 32, -__builtin_inff(), __builtin_inff())

// Widening costs more than adding. So along a row, each run of RUN_VECTORS from the start of a
// strip is summed as floats first. The end of the strip ends a run too.
enum { RUN_VECTORS = 4 };

INLINE vf32 start_run(void) {
    return splat_f32(-0.0F);
}

INLINE int ends_run(i64 point, i64 strip_length) {
    return (u64)point / LANES % RUN_VECTORS == RUN_VECTORS - 1 || point + LANES >= strip_length;
}

INLINE lane_words accumulate_run(lane_words total, vf32 *run, vf32 a, int count, int ends) {
    const vf32 sum = *run + PADDED(f32, 32, a, count, -0.0F);
    *run = ends ? start_run() : sum;
    return ends ? accumulate_sum_f32(total, sum, LANES) : total;
}

#if HAS_64_BIT_LANES
DEFINE_WORDS_64(i64)
DEFINE_INTEGER_REDUCTIONS(i64, 64)

DEFINE_WORDS_64(f64)
DEFINE_REDUCTION(sum, f64, 64, add, 0.0, -0.0)
DEFINE_REDUCTION(prod, f64, 64, mul, 1.0, 1.0)
DEFINE_EXTREMES(f64, 64, -__builtin_inf(), __builtin_inf())
#endif
