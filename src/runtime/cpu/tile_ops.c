// The build defines TILE_OPS, the table's name, and LANES.
#include "runtime/cpu/tile_ops.h"

#include "compiler/fuse/program.h"
#include "runtime/cpu/vector/vector.h"

_Static_assert((int)MOST_MEMBERS == (int)PROGRAM_MAX_MEMBERS,
               "vectors must interleave as many members as programs do");

// Each applies X(name, extra, type, TYPE) to the types of a class.
#define FOR_FLOATS(X, name, extra)                                                                 \
    X(name, extra, f32, TYPE_F32) IF_WIDE(X(name, extra, f64, TYPE_F64))
#define FOR_INTEGERS(X, name, extra)                                                               \
    X(name, extra, i32, TYPE_I32) IF_WIDE(X(name, extra, i64, TYPE_I64))
#define FOR_ANY(X, name, extra) FOR_FLOATS(X, name, extra) FOR_INTEGERS(X, name, extra)

#define EACH_VECTOR for (int at = 0; at < count; at += LANES)
#define REST (count - at < LANES ? count - at : LANES)
#define READ(T, tile) load_##T((const T *)(tile) + at, LANES)
#define WRITE(tile, vector)                                                                        \
    do {                                                                                           \
        const __auto_type written = vector;                                                        \
        __builtin_memcpy((char *)(tile) + at * sizeof written[0], &written, sizeof written);       \
    } while (0)

// ---- Primitives ----

#if !HAS_64_BIT_LANES
// No program of these lanes has such a cast, but the table has a row for it.
#define to_i64_i32(a) (a)
#define to_i64_f32(a) (a)
#define to_f64_i32(a) (a)
#define to_f64_f32(a) (a)
#define bits_f64_f32(a) (a)
#define decode_f64_i32(a) (a)
#endif

// A choice is the one primitive whose first operand is of another type.
#define CALL_1(name, T) name##_##T(READ(T, a))
#define CALL_2(name, T) name##_##T(READ(T, a), READ(T, b))
#define CALL_3(name, T) name##_##T(FIRST_OF_##name(T), READ(T, b), READ(T, c))
#define FIRST_OF_fma(T) READ(T, a)
#define FIRST_OF_select(T) READ(i32, a)

#define DEFINE_TILE(name, arity, T, TYPE)                                                          \
    static void tile_##name##_##T(void *out, const void *a, const void *b, const void *c,          \
                                  int count) {                                                     \
        (void)b;                                                                                   \
        (void)c;                                                                                   \
        EACH_VECTOR WRITE(out, CALL_##arity(name, T));                                             \
    }
#define PRIMITIVE(name, arity, types, ...) FOR_##types(DEFINE_TILE, name, arity)
#define LIBM(name, arity) FOR_FLOATS(DEFINE_TILE, name, arity)
#include "compiler/fuse/primitives.def"

// ---- Memory ----

// The storage's name and dtype, the C type of its size, and what it computes as.
// clang-format off
#define STORAGES(X)                                                                                \
    X(u8, DTYPE_U8, u8, i32)                                                                       \
    X(i8, DTYPE_I8, i8, i32)                                                                       \
    X(i16, DTYPE_I16, i16, i32)                                                                    \
    X(i32, DTYPE_I32, i32, i32)                                                                    \
    X(e4m3, DTYPE_E4M3, u8, f32)                                                                   \
    X(e5m2, DTYPE_E5M2, u8, f32)                                                                   \
    X(f16, DTYPE_F16, u16, f32)                                                                    \
    X(bf16, DTYPE_BF16, u16, f32)                                                                  \
    X(f32, DTYPE_F32, f32, f32)                                                                    \
    IF_WIDE(X(i64, DTYPE_I64, i64, i64))                                                           \
    IF_WIDE(X(f64, DTYPE_F64, f64, f64))
// clang-format on

#define DEFINE_INDEXED_MEMORY(S, C, T, I)                                                          \
    static void tile_load_##S##_##I(void *out, const void *from, int64_t stride,                   \
                                    const void *indices, int count) {                              \
        int at = 0;                                                                                \
        for (; at + LANES <= count; at += LANES)                                                   \
            WRITE(out, load_indexed_##S##_##I((const C *)from + at * stride, stride,               \
                                              READ(I, indices), LANES));                           \
        if (at < count)                                                                            \
            WRITE(out, load_indexed_##S##_##I((const C *)from + at * stride, stride,               \
                                              READ(I, indices), REST));                            \
    }                                                                                              \
    static void tile_store_##S##_##I(void *to, int64_t stride, const void *indices,                \
                                     const void *values, const void *masks, int count) {           \
        EACH_VECTOR store_indexed_##S##_##I((C *)to + at * stride, stride, READ(I, indices),       \
                                            READ(T, values), READ(i32, masks), REST);              \
    }

#define DEFINE_MEMORY(S, DTYPE, C, T)                                                              \
    static void tile_load_##S(void *out, const void *from, int64_t stride, int count) {            \
        int at = 0;                                                                                \
        for (; stride == 1 && at + LANES <= count; at += LANES)                                    \
            WRITE(out, load_##S((const C *)from + at, LANES));                                     \
        for (; at < count; at += LANES)                                                            \
            WRITE(out, stride == 0 ? broadcast_##S(from)                                           \
                       : stride == 1                                                               \
                           ? load_##S((const C *)from + at, REST)                                  \
                           : load_strided_##S((const C *)from + at * stride, stride, REST));       \
    }                                                                                              \
    DEFINE_INDEXED_MEMORY(S, C, T, i32)                                                            \
    IF_WIDE(DEFINE_INDEXED_MEMORY(S, C, T, i64))                                                   \
    static void tile_store_##S(void *to, int64_t stride, const void *values, int count) {          \
        int at = 0;                                                                                \
        for (; stride == 1 && at + LANES <= count; at += LANES)                                    \
            store_##S((C *)to + at, READ(T, values), LANES);                                       \
        if (stride == 1 && at < count) store_##S((C *)to + at, READ(T, values), REST);             \
        for (; stride != 1 && at < count; at += LANES)                                             \
            store_strided_##S((C *)to + at * stride, stride, READ(T, values), REST);               \
    }
STORAGES(DEFINE_MEMORY)

static void fill_32(void *out, uint32_t bits, int count) {
    EACH_VECTOR WRITE(out, splat_i32((i32)bits));
}

// ---- Reductions ----

#define REDUCTIONS(X)                                                                              \
    FOR_ANY(X, sum, WICK_SUM)                                                                      \
    FOR_ANY(X, prod, WICK_PRODUCT)                                                                 \
    FOR_ANY(X, max, WICK_MAX)                                                                      \
    FOR_ANY(X, min, WICK_MIN) IF_WIDE(FOR_FLOATS(X, logaddexp, SCAN_LOG_ADD_EXP))
#define OWN(R, T) ((accumulator_##R##_##T *)accumulators)[at / LANES]

static void sum_in_runs(void *accumulator, const void *values, int count) {
    lane_words sum = *(lane_words *)accumulator;
    vf32 run = start_run();
    EACH_VECTOR sum = accumulate_run(sum, &run, READ(f32, values), REST, ends_run(at, count));
    *(lane_words *)accumulator = sum;
}

#define DEFINE_TILE_REDUCTION(R, REDUCTION, T, TYPE)                                               \
    static void tile_start_##R##_##T(void *accumulators, int count) {                              \
        EACH_VECTOR OWN(R, T) = start_##R##_##T();                                                 \
    }                                                                                              \
    static void tile_along_##R##_##T(void *accumulator, const void *values, int count) {           \
        if ((int)(REDUCTION) == WICK_SUM && (TYPE) == TYPE_F32)                                    \
            return sum_in_runs(accumulator, values, count);                                        \
        accumulator_##R##_##T sum = *(accumulator_##R##_##T *)accumulator;                         \
        EACH_VECTOR sum = accumulate_##R##_##T(sum, READ(T, values), REST);                        \
        *(accumulator_##R##_##T *)accumulator = sum;                                               \
    }                                                                                              \
    static void tile_down_##R##_##T(void *accumulators, const void *values, int count) {           \
        EACH_VECTOR OWN(R, T) = accumulate_##R##_##T(OWN(R, T), READ(T, values), LANES);           \
    }                                                                                              \
    static void tile_scan_##R##_##T(void *out, void *carry, const void *values, int count) {       \
        accumulator_##R##_##T own = *(accumulator_##R##_##T *)carry;                               \
        EACH_VECTOR WRITE(out, scan_##R##_##T(&own, READ(T, values)));                             \
        *(accumulator_##R##_##T *)carry = own;                                                     \
    }                                                                                              \
    static void tile_across_##R##_##T(void *accumulators) {                                        \
        const int at = 0;                                                                          \
        OWN(R, T) = across_##R##_##T(OWN(R, T));                                                   \
    }                                                                                              \
    static void tile_finish_##R##_##T(void *out, const void *accumulators, int count) {            \
        EACH_VECTOR WRITE(out, finish_##R##_##T(OWN(R, T)));                                       \
    }                                                                                              \
    static void tile_save_##R##_##T(void *words, const void *accumulators, int count) {            \
        EACH_VECTOR save_##R##_##T((u64 *)words + at, OWN(R, T), REST);                            \
    }                                                                                              \
    static void tile_merge_##R##_##T(void *accumulators, const void *words, int count) {           \
        EACH_VECTOR OWN(R, T) =                                                                    \
            merge_##R##_##T(OWN(R, T), restore_##R##_##T((const u64 *)words + at, REST));          \
    }
REDUCTIONS(DEFINE_TILE_REDUCTION)

// ---- The table ----

#define PRIMITIVE_ENTRY(name, arity, T, TYPE) [PRIM_##name][TYPE] = tile_##name##_##T,
#define MEMORY_ENTRY(S, DTYPE, C, T)                                                               \
    [DTYPE] = {.load = tile_load_##S,                                                              \
               .store = tile_store_##S,                                                            \
               .load_indexed = {tile_load_##S##_i32, IF_WIDE(tile_load_##S##_i64)},                \
               .store_indexed = {tile_store_##S##_i32, IF_WIDE(tile_store_##S##_i64)}},
#define REDUCTION_ENTRY(R, REDUCTION, T, TYPE)                                                     \
    [REDUCTION][TYPE] = {tile_start_##R##_##T, tile_along_##R##_##T,  tile_down_##R##_##T,         \
                         tile_scan_##R##_##T,  tile_across_##R##_##T, tile_finish_##R##_##T,       \
                         tile_save_##R##_##T,  tile_merge_##R##_##T},

const tile_ops TILE_OPS = {
    .lanes = LANES,
    .primitives =
        {
#define PRIMITIVE(name, arity, types, ...) FOR_##types(PRIMITIVE_ENTRY, name, arity)
#define LIBM(name, arity) FOR_FLOATS(PRIMITIVE_ENTRY, name, arity)
#include "compiler/fuse/primitives.def"
        },
    .memory = {MEMORY_ENTRY(u8, DTYPE_BOOL, u8, i32) STORAGES(MEMORY_ENTRY)},
    .reductions = {REDUCTIONS(REDUCTION_ENTRY)},
    .fill_32 = fill_32,
};
