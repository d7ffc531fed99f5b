// The table of NVIDIA's functions that `wick exec` provides, from which both ends derive.
//
// calls.def has a row for each function, of one of these kinds. `mode` is a call_mode.
//
//     CALL(library, name, mode, arguments...)
//         The guest sends the call as it is, and the worker makes it. Each argument is one of the
//         macros below, such as I32 or OUT(8), which says how to send it.
//     INNER(library, id, name, mode, arguments...)
//         The same, but only the guest's own code calls it. That calls either as inner_ID.
//     OWN(library, name, mode, (parameters), expression)
//         The guest evaluates the expression, which gives a status. `mode` only says what that
//         costs. OWN_AS has another result type before the parameters.
//     BOTH(driver's name, runtime's name, mode, (parameters), expression)
//         Two OWN rows, for a function that is the same in the driver and the runtime.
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
    X(CUSPARSE, "libcusparse.so.12", 3, 10, 6)                                                     \
    X(CUSPARSELT, "libcusparseLt.so.0", 3, 10, 6)                                                  \
    X(NCCL, "libnccl.so.2", 4, 5, 1)                                                               \
    X(CUPTI, "libcupti.so.13", 1, 27, 999)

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

// Whether a call waits for the worker.
typedef enum call_mode {
    LOCAL,      // The guest answers by itself.
    ONCE,       // The guest remembers the answer to these arguments. A call that changes an object
                // is still sent each time, with no wait.
    ONCE_EARLY, // Likewise, and it needs no context on the worker.
    SENT,       // It does not wait, unless it has a result in the program's memory.
    RUNS,       // Likewise, and it queues work on a stream, which a profile times.
    TRIES,      // As RUNS, but it waits for its status until such arguments have once succeeded.
    WAITS,      // It waits for the worker's answer.
    SYNCS,      // It waits for the GPU, and also reports an earlier call's failure.
} call_mode;

// The guest picks the number of each object, so that making one needs no answer.
typedef enum handle_kind {
    NO_HANDLE,
    STREAM_HANDLE,
    STREAM_LIST, // No object's: a stream that its function takes as a list of one.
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
    DNN_CTC,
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
    LINK,
    COMMUNICATOR,
    REGISTRATION,
    // The caller owns the memory of these, so the worker lends some: see OPAQUE_BYTES.
    SPARSE_LT,
    SPARSE_LT_MATRIX,
    SPARSE_LT_OPERATION,
    SPARSE_LT_SELECTION,
    SPARSE_LT_PLAN,
} handle_kind;

// How an argument gets to the worker.
typedef enum passing {
    AS_VALUE,
    AS_LENGTH, // After the function's own, which ignores it: the length of one of its arrays.
    AS_DEVICE, // An address on the GPU. Only its alignment can change an answer.
    AS_KEPT,   // One that the library keeps, for later work whose arguments do not show it.
    AS_STREAM,
    AS_GPU, // NVML's handle, which is an index plus 1.
    AS_HANDLE,
    AS_CHANGED, // A handle, whose object the call changes.
    AS_FILLED,  // Likewise, but it replaces all that the object held.
    AS_NEW,     // Where to put a new handle.
    AS_BOUND, // Likewise on the worker, but the guest has made its object already and passes that.
    AS_GONE,  // A handle, whose object the call destroys.
    // From here on, a pointer to some bytes, or NULL.
    AS_IN,
    AS_ADDRESSES, // Of a cuDNN variant pack: each is on the GPU, or is the index plus 1 of a
                  // scalar.
    AS_SCALAR,    // In, unless the GPU reads it.
    AS_SCRATCH,   // Neither in nor out.
    AS_OUT,       // It goes in too, so that what the function leaves alone stays as it was.
    AS_PLACE,     // Out: an address in the call's one DEVICE. It travels as an offset plus 1, or 0.
    AS_RESULT,    // Out, unless the GPU writes it.
} passing;

// An argument: its type, its passing, its kind of handle, and its bytes. Those may depend on N(i),
// the argument at that index.
#define BYTE (byte, AS_VALUE, NO_HANDLE, 0)
#define I32 (i32, AS_VALUE, NO_HANDLE, 0)
#define I64 (i64, AS_VALUE, NO_HANDLE, 0)
#define F32 (f32, AS_VALUE, NO_HANDLE, 0)
#define F64 (f64, AS_VALUE, NO_HANDLE, 0)
#define LENGTH (i64, AS_LENGTH, NO_HANDLE, 0)
#define ADDRESS (pointer, AS_VALUE, NO_HANDLE, 0)
#define DEVICE (pointer, AS_DEVICE, NO_HANDLE, 0)
#define KEPT_DEVICE (pointer, AS_KEPT, NO_HANDLE, 0)
#define STREAM (pointer, AS_STREAM, STREAM_HANDLE, 0)
#define LISTED_STREAM (pointer, AS_STREAM, STREAM_LIST, 0)
#define GPU (pointer, AS_GPU, NO_HANDLE, 0)
#define FOUND_GPU (pointer, AS_OUT, NVML_DEVICE, 8)
#define HANDLE(kind) (pointer, AS_HANDLE, kind, 0)
#define CHANGED(kind) (pointer, AS_CHANGED, kind, 0)
#define FILLED(kind) (pointer, AS_FILLED, kind, 0)
#define NEW(kind) (pointer, AS_NEW, kind, 0)
#define BOUND(kind) (pointer, AS_BOUND, kind, 0)
#define GONE(kind) (pointer, AS_GONE, kind, 0)
#define IN(bytes) (pointer, AS_IN, NO_HANDLE, bytes)
#define ADDRESSES(count) (pointer, AS_ADDRESSES, NO_HANDLE, 8 * (count))
#define SCALAR (pointer, AS_SCALAR, NO_HANDLE, SCALAR_BYTES)
#define SCRATCH(bytes) (pointer, AS_SCRATCH, NO_HANDLE, bytes)
#define OUT(bytes) (pointer, AS_OUT, NO_HANDLE, bytes)
#define PLACE (pointer, AS_PLACE, NO_HANDLE, 8)
#define RESULT(bytes) (pointer, AS_RESULT, NO_HANDLE, bytes)

enum {
    MOST_ARGUMENTS = 32,
    SCALAR_BYTES = 16,
    OPAQUE_BYTES = 16 << 10, // More than any version of cuSPARSELt needs for a struct.
    MOST_BUFFER_BYTES = 16 << 20,
    MOST_PACK_SCALARS = 4095
};

// What a library's handle has been set to. The guest keeps these, so that reading one is local.
enum { STREAM_SLOT, POINTER_MODE_SLOT, MATH_MODE_SLOT, SM_TARGET_SLOT, SLOTS };

static inline size_t most_bytes(passing how) {
    return how == AS_SCRATCH ? 1 << 30 : MOST_BUFFER_BYTES;
}

// ---- Any argument, as 64 bits ----

typedef uint64_t word;

#define DEFINE_WORD(name, type)                                                                    \
    typedef type name##_type;                                                                      \
    static inline word word_of_##name(name##_type value) {                                         \
        word bits = 0;                                                                             \
        memcpy(&bits, &value, sizeof value);                                                       \
        return bits;                                                                               \
    }                                                                                              \
    static inline name##_type name##_of_word(word bits) {                                          \
        name##_type value;                                                                         \
        memcpy(&value, &bits, sizeof value);                                                       \
        return value;                                                                              \
    }
DEFINE_WORD(byte, uint8_t)
DEFINE_WORD(i32, int32_t)
DEFINE_WORD(i64, int64_t)
DEFINE_WORD(f32, float)
DEFINE_WORD(f64, double)
DEFINE_WORD(pointer, void *)
#undef DEFINE_WORD

// ---- Expanding a row's arguments ----

// M(index, name, type, passing, kind, bytes) for each, with commas between. A macro cannot call
// itself, so each step leaves a call that is not yet expanded, and RESCAN expands enough of them.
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

#define AS_PARAMETER(i, name, type, passing, kind, bytes) type##_type name

typedef enum call_id {
#define CALL(library, name, ...) CALL_##name,
#define INNER(library, id, ...) CALL_##id,
#define OWN_AS(library, name, ...) CALL_##name,
#include "forward/calls.def"
    CALL_COUNT
} call_id;

typedef struct parameter {
    uint8_t passing, kind;
} parameter;

typedef struct call_traits {
    const char *name;
    library_id library;
    call_mode mode;
    bool is_inner;
    int count; // 0 for one of the guest's own.
    const parameter *parameters;
    void (*measure)(const word *arguments, size_t *out_bytes); // What each points at.
} call_traits;

// What the address of an AS_PLACE counts from.
word base_of_places(const call_traits *traits, const word *arguments);

extern const library_traits libraries[LIBRARY_COUNT];
extern const call_traits call_table[CALL_COUNT];

// Variables of the environment that sway what NVIDIA's libraries compute. None names a file.
extern const char *const shared_variables[];
enum { SHARED_VARIABLE_COUNT = 13 };
