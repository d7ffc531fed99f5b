// wick fuses tensor formulas, over one tensor or thousands, into single kernels.
//
// Make a graph (wick_graph_parse), compile it for a device (wick_compile), and call it (wick_call).
// There is no set-up call. Devices and functions may be used from many threads at once; a graph
// that is being built, and a binding, belong to one thread at a time. Every destructor takes NULL.
#ifndef WICK_WICK_H
#define WICK_WICK_H

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WICK_API __attribute__((visibility("default")))
#define WICK_MAX_RANK 16

WICK_API const char *wick_version(void);

// ---- Errors ----

#define WICK_STATUSES(X)                                                                           \
    X(OK, "ok")                                                                                    \
    X(INVALID, "invalid argument")     /* The caller's arguments do not fit together. */           \
    X(MALFORMED, "malformed input")    /* Text or a file breaks the rules of its format. */        \
    X(UNSUPPORTED, "unsupported")      /* Valid in PyTorch, but not something wick does. */        \
    X(LIMIT, "limit exceeded")         /* Past one of the limits in docs/limits.md. */             \
    X(NO_MEMORY, "out of memory")      /* On the host or on the device. */                         \
    X(IO, "input or output failed")    /* The operating system refused. */                         \
    X(UNAVAILABLE, "unavailable")      /* A device, library or symbol is missing. */               \
    X(DEVICE_FAULT, "device failure")  /* A driver or compiler reported an error. */               \
    X(OUT_OF_RANGE, "out of range")    /* An element, such as an index. Nothing is updated. */     \
    X(CONNECTION, "connection failed") /* To a worker. The device is of no more use. */

typedef enum wick_status {
#define WICK_STATUS_ENUMERATOR(name, text) WICK_##name,
    WICK_STATUSES(WICK_STATUS_ENUMERATOR)
#undef WICK_STATUS_ENUMERATOR
} wick_status;

WICK_API const char *wick_status_name(wick_status status);

// Why a call was refused, where a program may want to act on it. Later releases add to the end.
#define WICK_REASONS(X)                                                                            \
    X(OTHER)            /* The status and the message say all. */                                  \
    X(SHAPES)           /* Shapes do not broadcast. */                                             \
    X(CANNOT_STORE)     /* A value's shape or dtype does not fit where it goes. */                 \
    X(READ_ONLY)        /* An array that would be written cannot be. */                            \
    X(OVERLAP)          /* A tensor that is written shares memory with another. */                 \
    X(SELF_OVERLAP)     /* The elements of a tensor that is written share memory. */               \
    X(WRONG_DEVICE)     /* A tensor is on another device. */                                       \
    X(WRITES_HOST)      /* A tensor on the host may be read as a number, but not written. */       \
    X(INDEX)            /* An index or a dimension is out of range. */                             \
    X(INTEGER_OVERFLOW) /* An integer needs more than 64 bits. */                                  \
    X(FLOAT_OVERFLOW)   /* Python's arithmetic on floats would raise. */                           \
    X(ZERO_DIVISION)    /* Python's division of numbers would raise. */                            \
    X(CHECK)            /* The condition of the operator `check` is false. */

typedef enum wick_reason {
#define WICK_REASON_ENUMERATOR(name) WICK_REASON_##name,
    WICK_REASONS(WICK_REASON_ENUMERATOR)
#undef WICK_REASON_ENUMERATOR
} wick_reason;

// What went wrong in this thread's latest failed call. Valid until its next call into wick.
WICK_API const char *wick_error_message(void);
WICK_API wick_reason wick_error_reason(void);
// The index in `args` of the argument at fault, and its position in the lists. -1 if not known.
WICK_API ptrdiff_t wick_error_argument(void);
WICK_API ptrdiff_t wick_error_position(void);

// ---- Arguments ----

typedef enum wick_scalar_kind { WICK_BOOL, WICK_INT, WICK_FLOAT, WICK_COMPLEX } wick_scalar_kind;

// A number that promotes as a Python number does.
typedef struct wick_scalar {
    wick_scalar_kind kind;
    int64_t integer; // WICK_BOOL and WICK_INT
    double real;     // WICK_FLOAT and WICK_COMPLEX
    double imaginary;
} wick_scalar;

typedef enum wick_arg_kind {
    WICK_ARG_NONE,    // Python's None, or a result that is not wanted.
    WICK_ARG_TENSOR,  // One tensor, shared by all positions.
    WICK_ARG_TENSORS, // A tensor per position.
    WICK_ARG_SCALAR,  // One number, shared by all positions.
    WICK_ARG_SCALARS, // A number per position.
} wick_arg_kind;

// A graph is written for one tensor. A call on lists, all of one length, runs it at each position.
// Tensors are borrowed for the call. NULL strides mean row-major order.
typedef struct wick_arg {
    wick_arg_kind kind;
    size_t count;               // The length of a list.
    const DLTensor *tensors;    // WICK_ARG_TENSOR and WICK_ARG_TENSORS
    const wick_scalar *scalars; // WICK_ARG_SCALARS
    wick_scalar scalar;         // WICK_ARG_SCALAR
} wick_arg;

static inline wick_arg wick_none(void) {
    const wick_arg arg = {WICK_ARG_NONE, 0, NULL, NULL, {WICK_BOOL, 0, 0, 0}};
    return arg;
}

static inline wick_arg wick_tensor(const DLTensor *tensor) {
    const wick_arg arg = {WICK_ARG_TENSOR, 1, tensor, NULL, {WICK_BOOL, 0, 0, 0}};
    return arg;
}

static inline wick_arg wick_tensors(const DLTensor *tensors, size_t count) {
    const wick_arg arg = {WICK_ARG_TENSORS, count, tensors, NULL, {WICK_BOOL, 0, 0, 0}};
    return arg;
}

static inline wick_arg wick_bool(bool value) {
    const wick_arg arg = {WICK_ARG_SCALAR, 1, NULL, NULL, {WICK_BOOL, value, 0, 0}};
    return arg;
}

static inline wick_arg wick_int(int64_t value) {
    const wick_arg arg = {WICK_ARG_SCALAR, 1, NULL, NULL, {WICK_INT, value, 0, 0}};
    return arg;
}

static inline wick_arg wick_float(double value) {
    const wick_arg arg = {WICK_ARG_SCALAR, 1, NULL, NULL, {WICK_FLOAT, 0, value, 0}};
    return arg;
}

static inline wick_arg wick_scalars(const wick_scalar *scalars, size_t count) {
    const wick_arg arg = {WICK_ARG_SCALARS, count, NULL, scalars, {WICK_BOOL, 0, 0, 0}};
    return arg;
}

// ---- Graphs ----

// PyTorch operators over inputs. Shapes, dtypes and what is a list are settled by each call.
typedef struct wick_graph wick_graph;

// Reads a formula or TorchScript IR, whichever the text holds (docs/formulas.md).
WICK_API wick_status wick_graph_parse(const char *text, size_t length, wick_graph **out_graph);
WICK_API wick_status wick_graph_create(wick_graph **out_graph);
WICK_API void wick_graph_destroy(wick_graph *graph);

WICK_API size_t wick_graph_input_count(const wick_graph *graph);
WICK_API size_t wick_graph_result_count(const wick_graph *graph);
WICK_API const char *wick_graph_input_name(const wick_graph *graph, size_t index);
WICK_API const char *wick_graph_result_name(const wick_graph *graph, size_t index);

// Building. The first failure sticks: that call and all later ones return WICK_NO_VALUE, and
// wick_graph_status and wick_compile report it. So it is enough to check once, at the end.
typedef int32_t wick_value;
#define WICK_NO_VALUE (-1)

WICK_API wick_value wick_graph_input(wick_graph *graph, const char *name);
WICK_API wick_value wick_graph_none(wick_graph *graph);
WICK_API wick_value wick_graph_scalar(wick_graph *graph, wick_scalar scalar);
WICK_API wick_value wick_graph_string(wick_graph *graph, const char *text);
WICK_API wick_value wick_graph_dtype(wick_graph *graph, DLDataType dtype);
WICK_API wick_value wick_graph_list(wick_graph *graph, const wick_value *items, size_t count);

// Applies the operator of that PyTorch name; a trailing underscore updates the first operand in
// place. `keywords` is NULL, or has a name for each keyword operand and NULL for each positional
// one. An operator with several results gives a list, which "getitem" takes apart.
WICK_API wick_value wick_graph_op(wick_graph *graph, const char *name, const wick_value *operands,
                                  const char *const *keywords, size_t count);
WICK_API void wick_graph_result(wick_graph *graph, const char *name, wick_value value);
WICK_API wick_status wick_graph_status(const wick_graph *graph);

// ---- Devices ----

typedef struct wick_device wick_device;

// A CUstream or cudaStream_t, where NULL is the default stream. The CPU and workers ignore it.
typedef void *wick_stream;

// `name` is "cpu", "cuda", "cuda:N", or NULL for the best device present. "wick://HOST:PORT", with
// "/cpu" or "/cuda:N" after it if wanted, opens a connection to a worker: see docs/remote.md.
WICK_API wick_status wick_device_open(const char *name, wick_device **out_device);
// The device lives on until its functions and results are destroyed too.
WICK_API void wick_device_close(wick_device *device);
WICK_API const char *wick_device_name(const wick_device *device);        // "cuda:0"
WICK_API const char *wick_device_description(const wick_device *device); // The hardware, in words.
WICK_API DLDevice wick_device_dlpack(const wick_device *device);

// Memory, for callers with no allocator of their own. The copies return when they are complete.
WICK_API wick_status wick_alloc(wick_device *device, size_t bytes, void **out_memory);
WICK_API void wick_free(wick_device *device, void *memory);
WICK_API wick_status wick_upload(wick_device *device, void *to, const void *from_host, size_t bytes,
                                 wick_stream stream);
WICK_API wick_status wick_download(wick_device *device, void *to_host, const void *from,
                                   size_t bytes, wick_stream stream);
WICK_API wick_status wick_synchronize(wick_device *device, wick_stream stream);

// Runs `work(work_context, index)` once for each index below `count`, on any threads, and returns
// when all have finished.
typedef void wick_parallel_for(void *context, void (*work)(void *work_context, size_t index),
                               void *work_context, size_t count);

// The threads of the CPU device, the caller's included. 0 restores the default: WICK_NUM_THREADS,
// or else the processors that this process may use.
WICK_API void wick_set_thread_count(size_t count);
WICK_API size_t wick_thread_count(void);
// Lends wick the host program's threads in place of its own pool. NULL restores the pool.
WICK_API void wick_set_parallel_for(wick_parallel_for *parallel_for, void *context);

// ---- Functions ----

// A graph on a device. It makes kernels when calls first need them, one set per combination of
// dtypes and layout class. Sizes, pointers, list lengths and scalar values never compile anything.
typedef struct wick_function wick_function;

typedef enum wick_reduction { WICK_SUM, WICK_PRODUCT, WICK_MAX, WICK_MIN } wick_reduction;

// Called between stages with the results of one reduction, in the device's memory and in stream
// order, as float64 or int64: one value for a list-wide reduction, or one per position for a
// tensor-wide one. It combines them across ranks in place.
typedef wick_status wick_combiner(void *context, wick_reduction reduction, const DLTensor *values,
                                  wick_stream stream);

typedef struct wick_options {
    wick_combiner *combiner;
    void *combiner_context;
} wick_options;

// `options` may be NULL. The graph can no longer be extended, and may be destroyed at once.
WICK_API wick_status wick_compile(wick_graph *graph, wick_device *device,
                                  const wick_options *options, wick_function **out_function);
WICK_API void wick_function_destroy(wick_function *function);

// `args` holds the graph's inputs, then tensors to receive its results, of any layout and any dtype
// that the result can be cast to. Results that are left off, or wick_none(), are not computed.
// A refused call changes nothing. On a GPU the call returns once the work is in `stream`.
WICK_API wick_status wick_call(wick_function *function, const wick_arg *args, size_t count,
                               wick_stream stream);

// A result as eager PyTorch would lay it out, except that one which is no view of an input or of
// another result is dense: a slice of an intermediate value takes no more memory than its elements.
typedef struct wick_layout {
    DLDataType dtype;
    int32_t ndim;
    int64_t shape[WICK_MAX_RANK];
    int64_t strides[WICK_MAX_RANK];
    bool per_position; // False if the call has no lists, or the result is one for the whole list.
    int32_t view_of;   // The index in `args` of the tensor that this is a view of, or -1.
    int64_t offset;    // The elements from that tensor's first to this one's.
} wick_layout;

// Fills one layout for each of the graph's results, at `position` of the lists. No data is read.
WICK_API wick_status wick_infer(wick_function *function, const wick_arg *inputs, size_t count,
                                size_t position, wick_layout *out_layouts);

// Results in memory of wick's. Views share the memory of the input or result that they view.
typedef struct wick_results wick_results;

// Allocates the results, and calls the function.
WICK_API wick_status wick_evaluate(wick_function *function, const wick_arg *inputs, size_t count,
                                   wick_stream stream, wick_results **out_results);
// A tensor, or a list of them if the result differs by position.
WICK_API wick_arg wick_results_get(const wick_results *results, size_t index);
// What to pass to wick_call for that result to fill it again: wick_none() for a view.
WICK_API wick_arg wick_results_target(const wick_results *results, size_t index);
WICK_API void wick_results_destroy(wick_results *results);

// A call with its checks done and its tables built. wick_call keeps recent bindings by itself; hold
// one to keep it from being evicted, or to skip comparing the arguments.
typedef struct wick_binding wick_binding;

WICK_API wick_status wick_bind(wick_function *function, const wick_arg *args, size_t count,
                               wick_binding **out_binding);
// Patches the pointers and scalars that changed, or binds again if a layout did. With NULL `args`
// it repeats the latest call.
WICK_API wick_status wick_run(wick_binding *held, const wick_arg *args, size_t count,
                              wick_stream stream);
WICK_API void wick_binding_destroy(wick_binding *held);

// Counts for the whole process. A worker's are added whenever a call waits for it.
typedef struct wick_statistics {
    uint64_t compiles; // Graphs specialised into kernels.
    uint64_t launches; // Kernel runs. One parallel pass on the CPU is one.
} wick_statistics;

WICK_API wick_statistics wick_stats(void);

// ---- Structs that grow ----

// Later releases may add fields at the end of wick_options and wick_layout, so a call passes the
// size that its program was compiled with. Options beyond that size are zero, and fields of a
// layout beyond it are not written. An option that this library is too old to know is refused.
// Called without these macros, as from another language, wick_compile takes the options up to
// `combiner_context`, and wick_infer fills layouts up to `offset`.
//
// The other structs never change: a new kind of argument is a new wick_arg_kind.
#define wick_compile(...) wick_compile_sized(sizeof(wick_options), __VA_ARGS__)
#define wick_infer(...) wick_infer_sized(sizeof(wick_layout), __VA_ARGS__)

WICK_API wick_status wick_compile_sized(size_t options_size, wick_graph *graph, wick_device *device,
                                        const wick_options *options, wick_function **out_function);
WICK_API wick_status wick_infer_sized(size_t layout_size, wick_function *function,
                                      const wick_arg *inputs, size_t count, size_t position,
                                      wick_layout *out_layouts);

#ifdef __cplusplus
}
#endif

#endif
