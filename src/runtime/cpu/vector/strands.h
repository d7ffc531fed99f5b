// Moves of vectors whose elements take turns in memory, as the parts of complex numbers and the
// channels of pixels do. With a constant number of strands, they compile to fixed shuffles.
#pragma once

#include "runtime/cpu/vector/moves.h"

enum { MOST_STRANDS = 8 };

#define EACH_STRAND(strand, strands)                                                               \
    _Pragma("GCC unroll 8") for (int(strand) = 0; (strand) < (strands); (strand)++)

#define PICK(packed, into, mask, from)                                                             \
    ((into) = ((from) & (packed)(mask)) ^ ((into) & ~(packed)(mask)))

// In memory, a strand's lanes repeat after this many vectors. Within one such period no two of its
// elements have the same lane, so the period needs only one shuffle, and blends, which are cheaper.
INLINE int period_of(int strands, int lanes) {
    return strands / ((strands & -strands) < lanes ? strands & -strands : lanes);
}

// To undo a multiplication by an odd period, modulo 16 lanes or fewer, multiply by its cube.
#define DEFINE_STRANDS(BITS, FULL)                                                                 \
    INLINE packed##BITS lane_numbers_##BITS(int first) {                                           \
        static const u##BITS numbers[64] = {INDICES_8(0), INDICES_8(8)};                           \
        return *(const any_packed##BITS *)numbers + (u##BITS)first;                                \
    }                                                                                              \
    INLINE packed##BITS read_strand_##BITS(const void *from, int strands, int strand) {            \
        const int period = period_of(strands, FULL);                                               \
        const packed##BITS places = lane_numbers_##BITS(0) * (u##BITS)strands + (u##BITS)strand;   \
        packed##BITS elements = {0}, blended = {0};                                                \
        EACH_STRAND(part, strands) {                                                               \
            PICK(packed##BITS, blended,                                                            \
                 lane_numbers_##BITS(part *(FULL)) % (u##BITS)strands == (u##BITS)strand,          \
                 read_##BITS((const u##BITS *)from + part * (FULL), FULL));                        \
            if ((part + 1) % period == 0)                                                          \
                PICK(packed##BITS, elements, places >= (u##BITS)((part + 1 - period) * (FULL)),    \
                     SHUFFLE(blended, places % (FULL)));                                           \
        }                                                                                          \
        return elements;                                                                           \
    }                                                                                              \
    INLINE void write_strands_##BITS(void *to, int strands, int streams,                           \
                                     const packed##BITS *all) {                                    \
        const int period = period_of(strands, FULL);                                               \
        const u##BITS periods = strands / period, each = (FULL) / periods,                         \
                      inverse = period * period * period % 16;                                     \
        EACH_STRAND(part, strands) {                                                               \
            packed##BITS elements = {0};                                                           \
            EACH_STRAND(strand, strands) {                                                         \
                const packed##BITS lanes =                                                         \
                    lane_numbers_##BITS(-strand) / periods * inverse % each +                      \
                    (u##BITS)(part / period * each);                                               \
                PICK(packed##BITS, elements,                                                       \
                     lane_numbers_##BITS(part *(FULL)) % (u##BITS)strands >= (u##BITS)strand,      \
                     SHUFFLE(all[strand], lanes));                                                 \
            }                                                                                      \
            if (streams)                                                                           \
                write_past_cache_##BITS((u##BITS *)to + part * (FULL), elements);                  \
            else                                                                                   \
                write_##BITS((u##BITS *)to + part * (FULL), elements, FULL);                       \
        }                                                                                          \
    }

EACH_WIDTH(DEFINE_STRANDS)
