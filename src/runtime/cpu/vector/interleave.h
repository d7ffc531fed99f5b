// Moves of vectors whose elements take turns in memory, as the parts of complex numbers and the
// channels of pixels do. With a constant number of members, they compile to fixed shuffles.
#pragma once

#include "runtime/cpu/vector/moves.h"

enum { MOST_MEMBERS = 8 };

#define EACH_MEMBER(member, members)                                                               \
    _Pragma("GCC unroll 8") for (int(member) = 0; (member) < (members); (member)++)

#define PICK(packed, into, mask, from)                                                             \
    ((into) = ((from) & (packed)(mask)) ^ ((into) & ~(packed)(mask)))

// In memory, a member's lanes repeat after this many vectors. Within one such period no two of its
// elements have the same lane, so the period needs only one shuffle, and blends, which are cheaper.
INLINE int period_of(int members, int lanes) {
    return members / ((members & -members) < lanes ? members & -members : lanes);
}

// To undo a multiplication by an odd period, modulo 16 lanes or fewer, multiply by its cube.
#define DEFINE_INTERLEAVED(BITS, FULL)                                                             \
    INLINE packed##BITS lane_numbers_##BITS(int first) {                                           \
        static const u##BITS numbers[64] = {INDICES_8(0), INDICES_8(8)};                           \
        return *(const any_packed##BITS *)numbers + (u##BITS)first;                                \
    }                                                                                              \
    INLINE packed##BITS read_member_##BITS(const void *from, int members, int member) {            \
        const int period = period_of(members, FULL);                                               \
        const packed##BITS places = lane_numbers_##BITS(0) * (u##BITS)members + (u##BITS)member;   \
        packed##BITS elements = {0}, blended = {0};                                                \
        EACH_MEMBER(part, members) {                                                               \
            PICK(packed##BITS, blended,                                                            \
                 lane_numbers_##BITS(part *(FULL)) % (u##BITS)members == (u##BITS)member,          \
                 read_##BITS((const u##BITS *)from + part * (FULL), FULL));                        \
            if ((part + 1) % period == 0)                                                          \
                PICK(packed##BITS, elements, places >= (u##BITS)((part + 1 - period) * (FULL)),    \
                     SHUFFLE(blended, places % (FULL)));                                           \
        }                                                                                          \
        return elements;                                                                           \
    }                                                                                              \
    INLINE void write_members_##BITS(void *to, int members, int streams,                           \
                                     const packed##BITS *all) {                                    \
        const int period = period_of(members, FULL);                                               \
        const u##BITS periods = members / period, each = (FULL) / periods,                         \
                      inverse = period * period * period % 16;                                     \
        EACH_MEMBER(part, members) {                                                               \
            packed##BITS elements = {0};                                                           \
            EACH_MEMBER(member, members) {                                                         \
                const packed##BITS lanes =                                                         \
                    lane_numbers_##BITS(-member) / periods * inverse % each +                      \
                    (u##BITS)(part / period * each);                                               \
                PICK(packed##BITS, elements,                                                       \
                     lane_numbers_##BITS(part *(FULL)) % (u##BITS)members >= (u##BITS)member,      \
                     SHUFFLE(all[member], lanes));                                                 \
            }                                                                                      \
            if (streams)                                                                           \
                write_past_cache_##BITS((u##BITS *)to + part * (FULL), elements);                  \
            else                                                                                   \
                write_##BITS((u##BITS *)to + part * (FULL), elements, FULL);                       \
        }                                                                                          \
    }

EACH_WIDTH(DEFINE_INTERLEAVED)
