// Moves between memory and registers, of elements of 8, 16, 32 or 64 bits. They touch `count`
// elements and not a byte more. The other lanes read as zero.
#pragma once

#include "runtime/cpu/vector/convert.h"

// AddressSanitizer cannot see into assembly.
#if defined(__SANITIZE_ADDRESS__)
#define MOVES_BY_ASSEMBLY 0
#elif defined(__has_feature)
#define MOVES_BY_ASSEMBLY (HAS_AVX2 && !__has_feature(address_sanitizer))
#else
#define MOVES_BY_ASSEMBLY HAS_AVX2
#endif

// A packed64 has PART_LANES elements, and the others have LANES.
typedef vu32 packed32;
typedef part_u64 packed64;

#define EACH_WIDTH(DEFINE)                                                                         \
    DEFINE(8, LANES) DEFINE(16, LANES) DEFINE(32, LANES) DEFINE(64, PART_LANES)

// ---- One element at a time ----

// Written out, a whole vector's lanes move straight to or from a register.
#define EACH_LANE(BITS, FULL, statement)                                                           \
    if ((BITS) >= 32 && __builtin_constant_p(count) && count == (FULL)) {                          \
        _Pragma("GCC unroll 16") for (int lane = 0; lane < (FULL); lane++)(statement);             \
    } else {                                                                                       \
        _Pragma("GCC unroll 4") for (int lane = 0; lane < count; lane++)(statement);               \
    }

#define DEFINE_STRIDED(BITS, FULL)                                                                 \
    typedef u##BITS any_u##BITS __attribute__((may_alias, aligned(1)));                            \
    typedef packed##BITS any_packed##BITS __attribute__((may_alias, aligned(1)));                  \
    INLINE packed##BITS read_strided_##BITS(const void *from, i64 stride, int count) {             \
        packed##BITS elements = {0};                                                               \
        EACH_LANE(BITS, FULL, elements[lane] = ((const any_u##BITS *)from)[lane * stride])         \
        return elements;                                                                           \
    }                                                                                              \
    INLINE void write_strided_##BITS(void *to, i64 stride, packed##BITS elements, int count) {     \
        EACH_LANE(BITS, FULL, ((any_u##BITS *)to)[lane * stride] = elements[lane])                 \
    }

EACH_WIDTH(DEFINE_STRIDED)

// ---- Some of a vector ----

#if MOVES_BY_ASSEMBLY && HAS_AVX512
// A masked move costs less than a branch on the count.
#define IS_FULL(count, FULL) (__builtin_constant_p(count) && (count) == (FULL))
#define FIRST_LANES(count) ((u16)((1U << (count)) - 1))

#define DEFINE_PARTIAL(BITS, FULL)                                                                 \
    INLINE packed##BITS read_some_##BITS(const void *from, int count) {                            \
        packed##BITS elements;                                                                     \
        __asm__("vmovdqu" #BITS " %1, %0%{%2%}%{z%}"                                               \
                : "=v"(elements)                                                                   \
                : "m"(*(const any_packed##BITS *)from), "Yk"(FIRST_LANES(count)));                 \
        return elements;                                                                           \
    }                                                                                              \
    INLINE void write_some_##BITS(void *to, packed##BITS elements, int count) {                    \
        __asm__("vmovdqu" #BITS " %1, %0%{%2%}"                                                    \
                : "+m"(*(any_packed##BITS *)to)                                                    \
                : "v"(elements), "Yk"(FIRST_LANES(count)));                                        \
    }
#elif MOVES_BY_ASSEMBLY
#define IS_FULL(count, FULL) ((count) == (FULL))
#define IOTA_8 ((packed8){INDICES_8(0), INDICES_8(8)})
#define IOTA_16 ((packed16){INDICES_8(0)})
#define IOTA_32 ((packed32)iota_i32())
#define IOTA_64 ((packed64)iota_part())

// AVX2 masks whole words of four bytes, which may leave some narrower elements over.
#define DEFINE_PARTIAL(BITS, FULL)                                                                 \
    INLINE packed##BITS read_some_##BITS(const void *from, int count) {                            \
        const int in_words = count & -(31 / (BITS) + 1);                                           \
        packed##BITS elements;                                                                     \
        __asm__("vpmaskmovd %1, %2, %0"                                                            \
                : "=x"(elements)                                                                   \
                : "m"(*(const any_packed##BITS *)from), "x"(IOTA_##BITS < (u##BITS)in_words));     \
        for (int lane = in_words; lane < count; lane++)                                            \
            elements |=                                                                            \
                (packed##BITS)(IOTA_##BITS == (u##BITS)lane) & ((const any_u##BITS *)from)[lane];  \
        return elements;                                                                           \
    }                                                                                              \
    INLINE void write_some_##BITS(void *to, packed##BITS elements, int count) {                    \
        const int in_words = count & -(31 / (BITS) + 1);                                           \
        __asm__("vpmaskmovd %1, %2, %0"                                                            \
                : "+m"(*(any_packed##BITS *)to)                                                    \
                : "x"(elements), "x"(IOTA_##BITS < (u##BITS)in_words));                            \
        for (int lane = in_words; lane < count; lane++)                                            \
            ((volatile any_u##BITS *)to)[lane] = elements[lane]; /* Or gcc calls memcpy. */        \
    }
#else
#define IS_FULL(count, FULL) ((count) == (FULL))

#define DEFINE_PARTIAL(BITS, FULL)                                                                 \
    INLINE packed##BITS read_some_##BITS(const void *from, int count) {                            \
        return read_strided_##BITS(from, 1, count);                                                \
    }                                                                                              \
    INLINE void write_some_##BITS(void *to, packed##BITS elements, int count) {                    \
        write_strided_##BITS(to, 1, elements, count);                                              \
    }
#endif

EACH_WIDTH(DEFINE_PARTIAL)

// ---- Any count ----

#if HAS_AVX2
// Elements that fill only the bottom of a register move as one integer.
#define IS_SHORT(BITS, FULL) ((BITS) * (FULL) < 128)
#define READ_SHORT(BITS, FULL)                                                                     \
    typedef u64 words VECTOR_OF(sizeof(packed##BITS));                                             \
    if (IS_SHORT(BITS, FULL)) return (packed##BITS)(words) {                                       \
            (BITS) * (FULL) == 32 ? *(const any_u32 *)from : *(const any_u64 *)from                \
        }
#else
#define IS_SHORT(BITS, FULL) 0
#define READ_SHORT(BITS, FULL)
#endif

#if MOVES_BY_ASSEMBLY
#define WRITE_PAST_CACHE(BITS)                                                                     \
    __asm__("vmovntdq %1, %0" : "=m"(*(any_packed##BITS *)to) : "v"(elements))
#else
#define WRITE_PAST_CACHE(BITS) (*(any_packed##BITS *)to = elements)
#endif

#define DEFINE_CONTIGUOUS(BITS, FULL)                                                              \
    INLINE packed##BITS read_##BITS(const void *from, int count) {                                 \
        if (!IS_FULL(count, FULL)) return read_some_##BITS(from, count);                           \
        READ_SHORT(BITS, FULL);                                                                    \
        return *(const any_packed##BITS *)from;                                                    \
    }                                                                                              \
    INLINE void write_##BITS(void *to, packed##BITS elements, int count) {                         \
        if (!IS_FULL(count, FULL))                                                                 \
            write_some_##BITS(to, elements, count);                                                \
        else if (IS_SHORT(BITS, FULL))                                                             \
            __builtin_memcpy(to, &elements, (BITS) / 8 * (FULL));                                  \
        else                                                                                       \
            *(any_packed##BITS *)to = elements;                                                    \
    }                                                                                              \
    INLINE void write_past_cache_##BITS(void *to, packed##BITS elements) {                         \
        if (IS_SHORT(BITS, FULL))                                                                  \
            write_##BITS(to, elements, FULL);                                                      \
        else                                                                                       \
            WRITE_PAST_CACHE(BITS);                                                                \
    }

EACH_WIDTH(DEFINE_CONTIGUOUS)

INLINE void stream_fence(void) {
#if MOVES_BY_ASSEMBLY
    __asm__ volatile("sfence" ::: "memory");
#endif
}

// ---- Gathers ----

// Most processors that stop at AVX2 gather more slowly than they load one lane at a time.
#if MOVES_BY_ASSEMBLY && HAS_AVX512
// Indices of 64 bits reach any stride. The instruction clears its mask as it goes.
#define GATHER(instruction, size, part)                                                            \
    u16 mask = FIRST_LANES(count) >> (part)*PART_LANES;                                            \
    __asm__(instruction " (%2,%3," #size "), %0%{%1%}"                                             \
            : "+&v"(elements), "+Yk"(mask)                                                         \
            : "r"(from), "v"(indices)                                                              \
            : "memory")

INLINE packed32 gather_32(const void *from, i64 stride, int count) {
#if LANES == 16
    // Close together, elements come sooner by loading all that they span and picking them out.
    if (count == LANES && stride >= 2 && stride <= 8) {
        const vi32 places = iota_i32() * (i32)stride;
        vi32 picked = SHUFFLE(
            (vi32)read_32((const u32 *)from + (stride - 1) * LANES, LANES + 1 - (int)stride),
            places);
        for (int part = (int)stride - 2; part >= 0; part--)
            picked = blend_i32(
                places < (part + 1) * LANES,
                SHUFFLE((vi32)read_32((const u32 *)from + part * LANES, LANES), places), picked);
        return (packed32)picked;
    }
#endif
    part_i32 parts[PARTS];
    for (int part = 0; part < PARTS; part++) {
        const part_u64 indices = (part_u64)(iota_part() + part * PART_LANES) * (u64)stride;
        part_i32 elements = {0};
        GATHER("vpgatherqd", 4, part);
        parts[part] = elements;
    }
    return (packed32)join_parts(parts);
}

INLINE packed64 gather_64(const void *from, i64 stride, int count) {
    const part_u64 indices = (part_u64)iota_part() * (u64)stride;
    packed64 elements = {0};
    GATHER("vpgatherqq", 8, 0);
    return elements;
}
#else
#define gather_32 read_strided_32
#define gather_64 read_strided_64
#endif
#define gather_8 read_strided_8
#define gather_16 read_strided_16

INLINE void scatter_32(void *to, i64 stride, packed32 elements, int count) {
#if MOVES_BY_ASSEMBLY && HAS_AVX512 && LANES == 16
    // Close together, elements go sooner as masked stores of all that they span.
    if (count == LANES && stride >= 2 && stride <= 8) {
        static const u16 reciprocals[] = {0, 0, 2048, 1366, 1024, 820, 683, 586, 512}; // Of 2^12.
        static const u32 patterns[] = {0,          0,          0x55555555, 0x49249249, 0x11111111,
                                       0x42108421, 0x41041041, 0x10204081, 0x01010101};
        const i32 reciprocal = reciprocals[stride];
        vi32 scaled = iota_i32() * reciprocal;
        for (int part = 0; part < stride; part++, scaled += LANES * reciprocal) {
            const int before = (part * LANES * reciprocal) >> 12;
            const u16 mask = (u16)(patterns[stride] >> (part * LANES - before * stride));
            __asm__("vmovdqu32 %1, %0%{%2%}"
                    : "+m"(*(any_packed32 *)((u32 *)to + part * LANES))
                    : "v"(SHUFFLE((vi32)elements, scaled >> 12)), "Yk"(mask));
        }
        return;
    }
#endif
    write_strided_32(to, stride, elements, count);
}
#define scatter_8 write_strided_8
#define scatter_16 write_strided_16
#define scatter_64 write_strided_64
