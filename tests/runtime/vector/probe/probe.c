#include "probe.h"

#include "runtime/cpu/vector/scalar.h"
#include "runtime/cpu/vector/transpose.h"
#include "runtime/cpu/vector/vector.h"

#if HAS_64_BIT_LANES
#define FLOATS(X, ...) X(f32, __VA_ARGS__) X(f64, __VA_ARGS__)
#define INTEGERS(X, ...) X(i32, __VA_ARGS__) X(i64, __VA_ARGS__)
#define WIDE_STORAGES(X) X(i64, 8, i64) X(f64, 8, f64)
#define TYPE_OF(a) _Generic(a, vi32 : TYPE_i32, vf32 : TYPE_f32, vi64 : TYPE_i64, vf64 : TYPE_f64)
#else
#define FLOATS(X, ...) X(f32, __VA_ARGS__)
#define INTEGERS(X, ...) X(i32, __VA_ARGS__)
#define WIDE_STORAGES(X)
#define TYPE_OF(a) _Generic(a, vi32 : TYPE_i32, vf32 : TYPE_f32)
// These do not exist here, and the tests know to leave them out.
#define to_i64_i32 to_i32_i32
#define to_i64_f32 to_i32_f32
#define to_f64_i32 to_f32_i32
#define to_f64_f32 to_f32_f32
#define bits_f64_f32 bits_f32_f32
#define decode_f64_i32 decode_f32_i32
#endif
#define ANY(X, ...) FLOATS(X, __VA_ARGS__) INTEGERS(X, __VA_ARGS__)

#define COPY(to, from, bytes) __builtin_memcpy(to, from, bytes)

// ---- Primitives ----

#define OPERAND(T, array) load_##T((const T *)(array) + at, LANES)
#define CALL_1(name, T) name##_##T(OPERAND(T, a))
#define CALL_2(name, T) name##_##T(OPERAND(T, a), OPERAND(T, b))
#define CALL_3(name, T) name##_##T(FIRST_OF_##name(T), OPERAND(T, b), OPERAND(T, c))
#define FIRST_OF_fma(T) OPERAND(T, a)
#define FIRST_OF_select(T) OPERAND(i32, a)

#define DEFINE_APPLY(T, name, operands)                                                            \
    static void apply_##name##_##T(void *out, const void *a, const void *b, const void *c,         \
                                   int count) {                                                    \
        (void)b, (void)c;                                                                          \
        for (int at = 0; at < count; at += LANES) {                                                \
            const __auto_type result = CALL_##operands(name, T);                                   \
            COPY((char *)out + at * sizeof result[0], &result, sizeof result);                     \
        }                                                                                          \
    }
#define LIBM(name, operands) PRIMITIVE(name, operands, FLOATS, , )
#define PRIMITIVE(name, operands, types, ...) types(DEFINE_APPLY, name, operands)
#include "compiler/fuse/primitives.def"

#undef OPERAND
#define OPERAND(T, array) splat_##T(0)
#define PRIMITIVE_ROW(T, name, operands)                                                           \
    {#name, TYPE_##T, TYPE_OF(CALL_##operands(name, T)), apply_##name##_##T},
#define LIBM(name, operands) PRIMITIVE(name, operands, FLOATS, , )
#define PRIMITIVE(name, operands, types, ...) types(PRIMITIVE_ROW, name, operands)
static const probe_primitive primitives[] = {
#include "compiler/fuse/primitives.def"
    {0},
};

// ---- Scalars ----

// X(type, name, operands, the result's type)
// clang-format off
#define INTEGER_SCALARS(X, T)                                                                      \
    X(T, add, 2, T) X(T, sub, 2, T) X(T, mul, 2, T) X(T, neg, 1, T) X(T, div, 2, T)                \
    X(T, fmod, 2, T) X(T, max, 2, T) X(T, min, 2, T) X(T, select, 3, T)                            \
    X(T, eq, 2, i32) X(T, ne, 2, i32) X(T, lt, 2, i32) X(T, le, 2, i32)                            \
    X(T, bit_and, 2, T) X(T, bit_or, 2, T) X(T, bit_xor, 2, T)                                     \
    X(T, shift_left, 2, T) X(T, shift_right, 2, T)                                                 \
    X(T, to_i32, 1, i32) X(T, to_f32, 1, f32) X(T, to_i64, 1, i64)
#define SCALARS(X) INTEGER_SCALARS(X, i32) INTEGER_SCALARS(X, i64) X(f32, to_i64, 1, i64)
// clang-format on

#define ELEMENTS_1(T) ((const T *)a)[at]
#define ELEMENTS_2(T) ((const T *)a)[at], ((const T *)b)[at]
#define ELEMENTS_3(T) ((const i32 *)a)[at], ((const T *)b)[at], ((const T *)c)[at]

#define DEFINE_SCALAR_APPLY(T, name, operands, RESULT)                                             \
    static void apply_scalar_##name##_##T(void *out, const void *a, const void *b, const void *c,  \
                                          int count) {                                             \
        (void)b, (void)c;                                                                          \
        for (int at = 0; at < count; at++)                                                         \
            ((RESULT *)out)[at] = scalar_##name##_##T(ELEMENTS_##operands(T));                     \
    }
SCALARS(DEFINE_SCALAR_APPLY)

#define SCALAR_ROW(T, name, operands, RESULT)                                                      \
    {#name, TYPE_##T, TYPE_##RESULT, apply_scalar_##name##_##T},
static const probe_primitive scalars[] = {SCALARS(SCALAR_ROW){0}};

// ---- Memory ----

static vi32 narrowed(const long *indices) {
    vi32 narrow;
    for (int lane = 0; lane < LANES; lane++) narrow[lane] = (i32)indices[lane];
    return narrow;
}

#define STORAGES(X)                                                                                \
    X(u8, 1, i32)                                                                                  \
    X(i8, 1, i32)                                                                                  \
    X(i16, 2, i32) X(i32, 4, i32) X(f16, 2, f32) X(bf16, 2, f32) X(f32, 4, f32) WIDE_STORAGES(X)

#define DEFINE_ACCESSES(S, size, T)                                                                \
    static void try_load_##S(void *lanes, const void *from, int count) {                           \
        store_##T(lanes, load_##S(from, count), LANES);                                            \
    }                                                                                              \
    static void try_store_##S(void *to, const void *lanes, int count) {                            \
        store_##S(to, load_##T(lanes, LANES), count);                                              \
    }                                                                                              \
    static void try_load_all_##S(void *lanes, const void *from) {                                  \
        store_##T(lanes, load_##S(from, LANES), LANES);                                            \
    }                                                                                              \
    static void try_store_all_##S(void *to, const void *lanes) {                                   \
        store_##S(to, load_##T(lanes, LANES), LANES);                                              \
    }                                                                                              \
    static void try_load_strided_##S(void *lanes, const void *from, long stride, int count) {      \
        store_##T(lanes, load_strided_##S(from, stride, count), LANES);                            \
    }                                                                                              \
    static void try_store_strided_##S(void *to, long stride, const void *lanes, int count) {       \
        store_strided_##S(to, stride, load_##T(lanes, LANES), count);                              \
    }                                                                                              \
    static void try_broadcast_##S(void *lanes, const void *from) {                                 \
        store_##T(lanes, broadcast_##S(from), LANES);                                              \
    }                                                                                              \
    static void try_load_indexed_##S(void *lanes, const void *from, long stride,                   \
                                     const long *indices, int wide, int count) {                   \
        (void)wide;                                                                                \
        IF_WIDE(if (wide) return store_##T(                                                        \
            lanes, load_indexed_##S##_i64(from, stride, load_i64(indices, LANES), count), LANES)); \
        store_##T(lanes, load_indexed_##S##_i32(from, stride, narrowed(indices), count), LANES);   \
    }                                                                                              \
    static void try_store_indexed_##S(void *to, long stride, const long *indices, int wide,        \
                                      const void *lanes, const int *mask, int count) {             \
        (void)wide;                                                                                \
        IF_WIDE(if (wide) return store_indexed_##S##_i64(to, stride, load_i64(indices, LANES),     \
                                                         load_##T(lanes, LANES),                   \
                                                         load_i32(mask, LANES), count));           \
        store_indexed_##S##_i32(to, stride, narrowed(indices), load_##T(lanes, LANES),             \
                                load_i32(mask, LANES), count);                                     \
    }                                                                                              \
    static void try_load_panel_##S(void *panel, long pitch, const void *from, long stride,         \
                                   long rows, long columns) {                                      \
        load_panel_##S(panel, pitch, from, stride, rows, columns);                                 \
    }                                                                                              \
    static void try_store_panel_##S(void *to, long stride, const void *panel, long pitch,          \
                                    long rows, long columns) {                                     \
        store_panel_##S(to, stride, panel, pitch, rows, columns);                                  \
    }                                                                                              \
    static void try_stream_##S(void *to, const void *lanes) {                                      \
        stream_##S(to, load_##T(lanes, LANES));                                                    \
        stream_fence();                                                                            \
    }
STORAGES(DEFINE_ACCESSES)

#define STORAGE_ROW(S, size, T)                                                                    \
    {#S,                                                                                           \
     size,                                                                                         \
     TYPE_##T,                                                                                     \
     try_load_##S,                                                                                 \
     try_store_##S,                                                                                \
     try_load_all_##S,                                                                             \
     try_store_all_##S,                                                                            \
     try_load_strided_##S,                                                                         \
     try_store_strided_##S,                                                                        \
     try_broadcast_##S,                                                                            \
     try_stream_##S,                                                                               \
     try_load_indexed_##S,                                                                         \
     try_store_indexed_##S,                                                                        \
     try_load_panel_##S,                                                                           \
     try_store_panel_##S},
static const probe_storage storages[] = {STORAGES(STORAGE_ROW){0}};

// ---- Reductions ----

#define REDUCTIONS(X) ANY(X, sum) ANY(X, prod) ANY(X, max) ANY(X, min)

#define DEFINE_RUN(T, R)                                                                           \
    _Static_assert(sizeof(accumulator_##R##_##T) <= 2 * VECTOR_BYTES, "two registers at most");    \
    static void run_##R##_##T(const void *values, int count, void *words, int kept,                \
                              void *out_lanes, void *out_total) {                                  \
        accumulator_##R##_##T total = start_##R##_##T();                                           \
        int at = 0;                                                                                \
        for (; at + LANES <= count; at += LANES)                                                   \
            total = accumulate_##R##_##T(total, load_##T((const T *)values + at, LANES), LANES);   \
        if (at < count)                                                                            \
            total =                                                                                \
                accumulate_##R##_##T(total, load_##T((const T *)values + at, LANES), count - at);  \
        save_##R##_##T(words, total, kept);                                                        \
        total = merge_##R##_##T(start_##R##_##T(), restore_##R##_##T(words, kept));                \
        store_##T(out_lanes, finish_##R##_##T(total), LANES);                                      \
        store_##T(out_total, first_##T(finish_##R##_##T(across_##R##_##T(total))), LANES);         \
    }
REDUCTIONS(DEFINE_RUN)

#define REDUCTION_ROW(T, R) {#R, TYPE_##T, run_##R##_##T},
static const probe_reduction reductions[] = {REDUCTIONS(REDUCTION_ROW){0}};

_Static_assert(PROBE_ISA == HAS_AVX2 + HAS_AVX512, "the flags chose another instruction set");

#define QUOTED(name) #name
#define NAME_OF(name) QUOTED(name)
const probe PROBE = {NAME_OF(PROBE), PROBE_ISA, LANES, primitives, scalars, storages, reductions};
