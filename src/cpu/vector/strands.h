// Moves of vectors whose elements take turns in memory, as the parts of complex numbers and the
// channels of pixels do. With a constant number of strands, they compile to fixed shuffles.
#pragma once

#include "cpu/vector/moves.h"

enum { MOST_STRANDS = 8 };

#define EACH_STRAND(strand, strands)                                                               \
    _Pragma("GCC unroll 8") for (int(strand) = 0; (strand) < (strands); (strand)++)

// Takes lane `places` of `from` where `mask` is set.
#define PICK(packed, into, mask, from, places)                                                     \
    ((into) = (SHUFFLE(from, places) & (packed)(mask)) ^ ((into) & ~(packed)(mask)))

#define DEFINE_STRANDS(BITS, FULL)                                                                 \
    INLINE packed##BITS lane_numbers_##BITS(void) {                                                \
        static const u##BITS numbers[64] = {INDICES_8(0), INDICES_8(8)};                           \
        return *(const any_packed##BITS *)numbers;                                                 \
    }                                                                                              \
    INLINE packed##BITS read_strand_##BITS(const void *from, int strands, int strand) {            \
        const packed##BITS places = lane_numbers_##BITS() * (u##BITS)strands + (u##BITS)strand;    \
        packed##BITS elements = {0};                                                               \
        EACH_STRAND(part, strands)                                                                 \
        PICK(packed##BITS, elements, places >= (u##BITS)(part * (FULL)),                           \
             read_##BITS((const u##BITS *)from + part * (FULL), FULL), places % (FULL));           \
        return elements;                                                                           \
    }                                                                                              \
    INLINE void write_strands_##BITS(void *to, int strands, int streams,                           \
                                     const packed##BITS *all) {                                    \
        EACH_STRAND(part, strands) {                                                               \
            const packed##BITS places = lane_numbers_##BITS() + (u##BITS)(part * (FULL));          \
            packed##BITS elements = {0};                                                           \
            EACH_STRAND(strand, strands)                                                           \
            PICK(packed##BITS, elements, places % (u##BITS)strands >= (u##BITS)strand,             \
                 all[strand], places / (u##BITS)strands % (FULL));                                 \
            if (streams)                                                                           \
                write_past_cache_##BITS((u##BITS *)to + part * (FULL), elements);                  \
            else                                                                                   \
                write_##BITS((u##BITS *)to + part * (FULL), elements, FULL);                       \
        }                                                                                          \
    }

EACH_WIDTH(DEFINE_STRANDS)
