// Scans along a vector. For each reduction R and type T of reduce.h, and for logaddexp:
//
//     scan_R_T(&carry, a)    each lane of `a`, combined with the carry and the lanes before it
//
// The carry is an accumulator that begins as start_R_T(), and then takes in all of `a`. Only the
// last vector of a row may be partial: its spare lanes reach no lane before them.
#pragma once

#include "runtime/cpu/vector/maths.h"
#include "runtime/cpu/vector/reduce.h"

// Each lane takes in the one `distance` before it, so that after distances 1, 2, 4... it has all.
#define SCAN_AT(distance, a, iota, merge)                                                          \
    if ((distance) < sizeof(a) / sizeof(a)[0]) {                                                   \
        const __auto_type merged = (__typeof__(iota))merge(SHUFFLE(a, (iota) - (distance)), a);    \
        const __auto_type has_earlier = (iota) >= (distance);                                      \
        (a) = (__typeof__(a))((merged & has_earlier) ^ ((__typeof__(iota))(a) & ~has_earlier));    \
    }

// The carry takes in the vector's own total, which keeps the shuffles off its chain.
#define DEFINE_TREE_SCAN(name, vector, iota, merge)                                                \
    INLINE vector name(vector carry[1], vector a) {                                                \
        SCAN_AT(1, a, iota, merge)                                                                 \
        SCAN_AT(2, a, iota, merge)                                                                 \
        SCAN_AT(4, a, iota, merge)                                                                 \
        SCAN_AT(8, a, iota, merge)                                                                 \
        const vector before = *carry;                                                              \
        *carry = merge(before, SHUFFLE(a, (iota) | (int)(sizeof a / sizeof a[0] - 1)));            \
        return merge(before, a);                                                                   \
    }

#define DEFINE_SCAN(R, T, BITS)                                                                    \
    DEFINE_TREE_SCAN(scan_##R##_##T, v##T, iota_i##BITS(), merge_##R##_##T)

DEFINE_TREE_SCAN(scan_sum_of_part, part_f64, iota_part(), sum_of_parts)

// One lane at a time, since a product of later lanes could overflow where one that began with the
// carry, which may be 0, would not.
INLINE part_f64 scan_prod_of_part(part_f64 *carry, part_f64 a) {
    f64 product = (*carry)[0];
#pragma GCC unroll 8
    for (int lane = 0; lane < PART_LANES; lane++) {
        product *= a[lane];
        a[lane] = product;
    }
    *carry = product - (part_f64){0};
    return a;
}

#define DEFINE_FLOAT_SCANS(R)                                                                      \
    INLINE vf32 scan_##R##_f32(lane_words *carry, vf32 a) {                                        \
        lane_words words = to_words_f32(a);                                                        \
        words.parts[0] = scan_##R##_of_part(carry->parts, words.parts[0]);                         \
        if (PARTS == 2)                                                                            \
            words.parts[PARTS - 1] = scan_##R##_of_part(carry->parts, words.parts[PARTS - 1]);     \
        return from_words_f32(words);                                                              \
    }                                                                                              \
    IF_WIDE(                                                                                       \
        INLINE vf64 scan_##R##_f64(vf64 *carry, vf64 a) { return scan_##R##_of_part(carry, a); })

#define DEFINE_SCANS(BITS)                                                                         \
    DEFINE_SCAN(sum, i##BITS, BITS)                                                                \
    DEFINE_SCAN(prod, i##BITS, BITS)                                                               \
    DEFINE_SCAN(max, i##BITS, BITS)                                                                \
    DEFINE_SCAN(min, i##BITS, BITS)                                                                \
    DEFINE_SCAN(max, f##BITS, BITS)                                                                \
    DEFINE_SCAN(min, f##BITS, BITS)

DEFINE_FLOAT_SCANS(sum)
DEFINE_FLOAT_SCANS(prod)
DEFINE_SCANS(32)
#if HAS_64_BIT_LANES
DEFINE_SCANS(64)

// The last term makes up for the rounding of 1 + ratio. Equal infinities have no difference.
INLINE vf64 logaddexp_f64(vf64 a, vf64 b) {
    const vf64 ratio = exp_f64(blend_f64(a == b, splat_f64(0), -abs_f64(a - b)));
    const vf64 sum = 1 + ratio;
    return max_f64(a, b) + (log_f64(sum) + (ratio - (sum - 1)) / sum);
}

#define logaddexp_of_parts logaddexp_f64
DEFINE_REDUCTION_IN_DOUBLES(logaddexp, -__builtin_inf(), -__builtin_inff())
DEFINE_REDUCTION(logaddexp, f64, 64, logaddexp, -__builtin_inf(), -__builtin_inf())
DEFINE_TREE_SCAN(scan_logaddexp_of_part, part_f64, iota_part(), logaddexp_f64)
DEFINE_FLOAT_SCANS(logaddexp)
#endif
