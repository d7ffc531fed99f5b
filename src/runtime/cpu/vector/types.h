// The vector types. The compiler's flags choose the instruction set, and the includer sets LANES:
// VECTOR_BYTES / 8 for all four types, or VECTOR_BYTES / 4 for the 32-bit ones alone. No vector is
// wider than a register, since gcc 12 would work on it one lane at a time.
#pragma once

#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define HAS_AVX2 1
#else
#define HAS_AVX2 0
#endif

#if HAS_AVX2 && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define HAS_AVX512 1
#define VECTOR_BYTES 64
#elif HAS_AVX2
#define HAS_AVX512 0
#define VECTOR_BYTES 32
#else
#define HAS_AVX512 0
#define VECTOR_BYTES 16
#endif

#if LANES == VECTOR_BYTES / 8
#define HAS_64_BIT_LANES 1
#define IF_WIDE(...) __VA_ARGS__
#elif LANES == VECTOR_BYTES / 4
#define HAS_64_BIT_LANES 0
#define IF_WIDE(...)
#else
#error "LANES must be VECTOR_BYTES / 4 or VECTOR_BYTES / 8"
#endif

#define INLINE static inline __attribute__((always_inline, unused))
#define OUT_OF_LINE static __attribute__((noinline, unused))
#define VECTOR_OF(bytes) __attribute__((vector_size(bytes)))

// Picks lanes by a vector of indices, each taken modulo the lane count.
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE __builtin_shuffle
#endif

typedef __INT8_TYPE__ i8;
typedef __INT16_TYPE__ i16;
typedef __INT32_TYPE__ i32;
typedef __INT64_TYPE__ i64;
typedef __UINT8_TYPE__ u8;
typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;
typedef float f32;
typedef double f64;

typedef i32 vi32 VECTOR_OF(LANES * 4);
typedef u32 vu32 VECTOR_OF(LANES * 4);
typedef f32 vf32 VECTOR_OF(LANES * 4);

// A register of 64-bit lanes, and as many 32-bit ones. A vector has one or two such parts.
enum { PART_LANES = VECTOR_BYTES / 8, PARTS = LANES / PART_LANES };
typedef i64 part_i64 VECTOR_OF(VECTOR_BYTES);
typedef u64 part_u64 VECTOR_OF(VECTOR_BYTES);
typedef f64 part_f64 VECTOR_OF(VECTOR_BYTES);
typedef i32 part_i32 VECTOR_OF(VECTOR_BYTES / 2);
typedef f32 part_f32 VECTOR_OF(VECTOR_BYTES / 2);

#define INDICES_2(first) (first), (first) + 1
#define INDICES_4(first) INDICES_2(first), INDICES_2((first) + 2)
#define INDICES_8(first) INDICES_4(first), INDICES_4((first) + 4)

#if VECTOR_BYTES == 64
#define PART_INDICES INDICES_8
#elif VECTOR_BYTES == 32
#define PART_INDICES INDICES_4
#else
#define PART_INDICES INDICES_2
#endif

#if HAS_64_BIT_LANES
#define LANE_INDICES PART_INDICES(0)
#else
#define LANE_INDICES PART_INDICES(0), PART_INDICES(PART_LANES)
#endif

INLINE vi32 iota_i32(void) {
    return (vi32){LANE_INDICES};
}

INLINE part_i64 iota_part(void) {
    return (part_i64){PART_INDICES(0)};
}

INLINE part_i32 part_of(vi32 a, int part) {
    return part == 0 ? __builtin_shufflevector(a, a, PART_INDICES(0))
                     : __builtin_shufflevector(a, a, PART_INDICES(PART_LANES));
}

INLINE vi32 join_parts(const part_i32 *parts) {
    return __builtin_shufflevector(parts[0], parts[PARTS - 1], LANE_INDICES);
}

// A mask is what comparing vectors gives: all of a lane's bits, or none. Both compilers see through
// `blend`, though gcc 12 does so only with ^ in place of |. Subtracting zero keeps -0.0.
#define DEFINE_BASICS(T, BITS)                                                                     \
    INLINE v##T splat_##T(T value) {                                                               \
        return value - (v##T){0};                                                                  \
    }                                                                                              \
    INLINE v##T first_##T(v##T a) {                                                                \
        return a[0] - (v##T){0};                                                                   \
    }                                                                                              \
    INLINE v##T blend_##T(vi##BITS mask, v##T yes, v##T no) {                                      \
        return (v##T)(((vi##BITS)yes & mask) ^ ((vi##BITS)no & ~mask));                            \
    }

DEFINE_BASICS(i32, 32)
DEFINE_BASICS(f32, 32)

#if HAS_64_BIT_LANES
typedef part_i64 vi64;
typedef part_u64 vu64;
typedef part_f64 vf64;

DEFINE_BASICS(i64, 64)
DEFINE_BASICS(f64, 64)

INLINE vi64 iota_i64(void) {
    return iota_part();
}
#endif
