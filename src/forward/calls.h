// The table of NVIDIA's functions that `wick exec` provides, from which both ends derive.
//
// calls.def has three kinds of row.
//
//     CALL(library, name, manner, arguments...)
//         Travels as it is. Each argument says how: see below.
//     INNER(library, id, name, manner, arguments...)
//         The same, but only the guest's own code calls it, as inner_ID.
//     OWN(library, name, manner, (parameters), expression)
//         The guest computes it, and gives a status. OWN_AS has another type before the parameters.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { FORWARDED_CUDA = 13000 };

// id, file, and its codes for an invalid value, "not supported" and a failure.
#define LIBRARIES(X)                                                                               \
    X(CUDA, "libcuda.so.1", 1, 801, 46)                                                            \
    X(CUDART, "libcudart.so.13", 1, 801, 46)                                                       \
    X(NVML, "libnvidia-ml.so.1", 2, 3, 9)                                                          \
    X(CUBLAS, "libcublas.so.13", 7, 15, 13)                                                        \
    X(CUBLASLT, "libcublasLt.so.13", 7, 15, 13)                                                    \
    X(CUDNN, "libcudnn.so.9", 2000, 3000, 5000)                                                    \
    X(CUFFT, "libcufft.so.12", 4, 16, 6)                                                           \
    X(CUSOLVER, "libcusolver.so.12", 3, 9, 6)                                                      \
    X(CUSPARSE, "libcusparse.so.12", 3, 10, 6)

typedef enum library_id {
#define ENUMERATOR(id, ...) LIBRARY_##id,
    LIBRARIES(ENUMERATOR)
#undef ENUMERATOR
        LIBRARY_COUNT
} library_id;

typedef struct library_traits {
    const char *file;
    int invalid, unsupported, failed;
} library_traits;

typedef enum manner {
    LOCAL, // The guest answers.
    ONCE,  // The worker is asked once for the same arguments. If it changes an object, it is still
           // sent.
    ONCE_EARLY, // Likewise, and it needs no context there.
    SENT,       // Nothing waits, unless there is a result for the host.
    RUNS,       // Likewise, and it queues work on a stream, which a profile times.
    TRIES,      // It runs, and waits for its status until one with such arguments has succeeded.
    WAITS,      // For the worker's answer.
    SYNCS,      // For the GPU. It also reports an earlier call's failure.
} manner;

// The guest picks the number of each object, so that making one needs no answer.
typedef enum handle_kind {
    NO_HANDLE,
    STREAM_HANDLE,
    EVENT,
    GRAPH,
    GRAPH_EXEC,
    USER_OBJECT,
    MODULE,
    FUNCTION,
    KERNEL_LIBRARY,
    PHYSICAL_MEMORY,
    NVML_DEVICE,
    BLAS,
    LT_MATMUL,
    LT_LAYOUT,
    LT_PREFERENCE,
    DNN,
    DNN_BACKEND,
    DNN_TENSOR,
    DNN_DROPOUT,
    DNN_RNN,
    DNN_RNN_DATA,
    DNN_ACTIVATION,
    DNN_SAMPLER,
    SOLVER,
    SOLVER_PARAMETERS,
    JACOBI_PARAMETERS,
    EIGEN_PARAMETERS,
    SPARSE,
    SPARSE_MATRIX,
    SPARSE_PLAN,
    SPARSE_TRAITS,
    MATRIX_SYSTEM,
    VECTOR_SYSTEM,
    DENSE_MATRIX,
    DENSE_VECTOR,
} handle_kind;

typedef enum passage {
    AS_VALUE,
    AS_DEVICE, // An address there. Only its alignment can change an answer.
    AS_KEPT,   // One that is still used after the call, by work that no later call tells of.
    AS_STREAM,
    AS_GPU, // NVML's handle, which is an index plus 1.
    AS_HANDLE,
    AS_CHANGED, // A handle, whose object the call changes.
    AS_NEW,     // Where to put a new one.
    AS_BOUND,   // A handle that the guest has already, for a function that makes one.
    AS_GONE,
    // From here on, a pointer to some bytes, or NULL.
    AS_IN,
    AS_HANDLES,
    AS_ADDRESSES, // Device addresses, and indices plus 1 of the first argument's cells.
    AS_SCALAR,    // In, unless the GPU reads it.
    AS_SCRATCH,   // Neither in nor out.
    AS_OUT,       // It goes in too, so that what the function leaves alone stays as it was.
    AS_RESULT,    // Out, unless the GPU writes it.
} passage;

// An argument: its type, its passage, its kind of handle, and its bytes. Those may depend on N(i),
// the argument at that index.
#define BYTE (byte, AS_VALUE, NO_HANDLE, 0)
#define I32 (i32, AS_VALUE, NO_HANDLE, 0)
#define I64 (i64, AS_VALUE, NO_HANDLE, 0)
#define F32 (f32, AS_VALUE, NO_HANDLE, 0)
#define F64 (f64, AS_VALUE, NO_HANDLE, 0)
#define ADDRESS (pointer, AS_VALUE, NO_HANDLE, 0)
#define DEVICE (pointer, AS_DEVICE, NO_HANDLE, 0)
#define KEPT_DEVICE (pointer, AS_KEPT, NO_HANDLE, 0)
#define STREAM (pointer, AS_STREAM, STREAM_HANDLE, 0)
#define GPU (pointer, AS_GPU, NO_HANDLE, 0)
#define FOUND_GPU (pointer, AS_OUT, NVML_DEVICE, 8)
#define HANDLE(kind) (pointer, AS_HANDLE, kind, 0)
#define CHANGED(kind) (pointer, AS_CHANGED, kind, 0)
#define NEW(kind) (pointer, AS_NEW, kind, 0)
#define BOUND(kind) (pointer, AS_BOUND, kind, 0)
#define GONE(kind) (pointer, AS_GONE, kind, 0)
#define IN(bytes) (pointer, AS_IN, NO_HANDLE, bytes)
#define HANDLES(kind, count) (pointer, AS_HANDLES, kind, 8 * (count))
#define ADDRESSES(count) (pointer, AS_ADDRESSES, NO_HANDLE, 8 * (count))
#define SCALAR (pointer, AS_SCALAR, NO_HANDLE, SCALAR_BYTES)
#define SCRATCH(bytes) (pointer, AS_SCRATCH, NO_HANDLE, bytes)
#define OUT(bytes) (pointer, AS_OUT, NO_HANDLE, bytes)
#define RESULT(bytes) (pointer, AS_RESULT, NO_HANDLE, bytes)

enum { MOST_ARGUMENTS = 32, SCALAR_BYTES = 16, MOST_BUFFER_BYTES = 16 << 20, MOST_CELLS = 4095 };

// What a library's handle has been set to.
enum { STREAM_SLOT, POINTER_MODE_SLOT, MATH_MODE_SLOT, SM_TARGET_SLOT, SLOTS };

static inline size_t most_bytes(passage way) {
    return way == AS_SCRATCH ? 1 << 30 : MOST_BUFFER_BYTES;
}

// ---- Any argument, as 64 bits ----

typedef uint64_t word;

#define DEFINE_WORD(name, type)                                                                    \
    typedef type name##_type;                                                                      \
    static inline word word_of_##name(name##_type value) {                                         \
        word bits = 0;                                                                             \
        return memcpy(&bits, &value, sizeof value), bits;                                          \
    }                                                                                              \
    static inline name##_type name##_of_word(word bits) {                                          \
        name##_type value;                                                                         \
        return memcpy(&value, &bits, sizeof value), value;                                         \
    }
DEFINE_WORD(byte, uint8_t)
DEFINE_WORD(i32, int32_t)
DEFINE_WORD(i64, int64_t)
DEFINE_WORD(f32, float)
DEFINE_WORD(f64, double)
DEFINE_WORD(pointer, void *)
#undef DEFINE_WORD

// ---- Expanding a row's arguments ----

// M(index, name, type, passage, kind, bytes) for each, with commas between.
#define EACH(M, ...) RESCAN(EACH_FROM(M, 0, p, __VA_ARGS__))
#define EACH_FROM(M, i, name, first, ...)                                                          \
    APPLY(M, i, name, UNPACK first)                                                                \
    __VA_OPT__(, EACH_AGAIN PARENTHESES(M, i + 1, name##p, __VA_ARGS__))
#define EACH_AGAIN() EACH_FROM
#define PARENTHESES ()
#define APPLY(M, ...) M(__VA_ARGS__)
#define UNPACK(...) __VA_ARGS__
#define RESCAN(...) RESCAN_6(RESCAN_6(RESCAN_6(RESCAN_6(RESCAN_6(RESCAN_6(__VA_ARGS__))))))
#define RESCAN_6(...) UNPACK_(UNPACK_(UNPACK_(UNPACK_(UNPACK_(__VA_ARGS__)))))
#define UNPACK_(...) __VA_ARGS__

#define AS_PARAMETER(i, name, type, passage, kind, bytes) type##_type name

typedef enum call_id {
#define CALL(library, name, ...) CALL_##name,
#define INNER(library, id, ...) CALL_##id,
#define OWN_AS(library, name, ...) CALL_##name,
#include "forward/calls.def"
    CALL_COUNT
} call_id;

typedef struct parameter {
    uint8_t passage, kind;
} parameter;

typedef struct call_traits {
    const char *name;
    library_id library;
    enum manner manner;
    bool is_inner;
    int count; // 0 for one of the guest's own.
    const parameter *parameters;
    void (*measure)(const word *arguments, size_t *out_bytes);
} call_traits;

extern const library_traits libraries[LIBRARY_COUNT];
extern const call_traits call_table[CALL_COUNT];

// Variables of the environment that sway what NVIDIA's libraries compute. None names a file.
extern const char *const shared_variables[];
enum { SHARED_VARIABLE_COUNT = 13 };
