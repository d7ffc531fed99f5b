// The table's functions, as the stand-ins find them.
#include "forward/guest/activity.h"
#include "forward/guest/activity_buffers.h"
#include "forward/guest/activity_clock.h"
#include "forward/guest/callbacks.h"
#include "forward/guest/calls.h"
#include "forward/guest/communicators.h"
#include "forward/guest/copies.h"
#include "forward/guest/cublaslt.h"
#include "forward/guest/cudnn.h"
#include "forward/guest/descriptors.h"
#include "forward/guest/devices.h"
#include "forward/guest/errors.h"
#include "forward/guest/graphs.h"
#include "forward/guest/ipc.h"
#include "forward/guest/kernel_libraries.h"
#include "forward/guest/launches.h"
#include "forward/guest/links.h"
#include "forward/guest/logs.h"
#include "forward/guest/memory.h"
#include "forward/guest/modules.h"
#include "forward/guest/nccl.h"
#include "forward/guest/nodes.h"
#include "forward/guest/nvml.h"
#include "forward/guest/pointers.h"
#include "forward/guest/pools.h"
#include "forward/guest/refusals.h"
#include "forward/guest/registry.h"
#include "forward/guest/sparse_lt.h"
#include "forward/guest/stats.h"
#include "forward/guest/streams.h"
#include "forward/stand_ins/stand_in.h"

// The rows have NVIDIA's parameters, whether or not they matter here.
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define AS_WORD(i, name, type, passing, kind, bytes) word_of_##type(name)
#define INNER(library, id, name, mode, ...)                                                        \
    int inner_##id(EACH(AS_PARAMETER, __VA_ARGS__)) {                                              \
        return forward_call(CALL_##id, (word[]){EACH(AS_WORD, __VA_ARGS__)});                      \
    }
#define CALL(library, name, ...) INNER(library, name, name, __VA_ARGS__)
#define OWN_AS(...)
#include "forward/calls.def"

// ---- What rows use ----

// `expression`, with `function` as the stub's.
#define WITH_FUNCTION(stub, expression)                                                            \
    __extension__({                                                                                \
        void *function;                                                                            \
        const int found = function_of(&function, stub);                                            \
        found ? found : (expression);                                                              \
    })

static size_t version_from(int (*get_property)(int32_t which, void *out)) {
    size_t version = 0;
    for (int which = 0, part; which < 3; which++) {
        if (get_property(which, &part) != 0) return 0;
        version = 100 * version + part;
    }
    return version;
}

// ---- The functions ----

static inline void end_call(stats_scope begun, library_id library, int status) {
    if (status && library == LIBRARY_CUDART) note_error(status);
    stats_end(begun, status);
}

// A program that was compiled with `--default-stream per-thread` calls the driver and the runtime
// by names with one of two endings. The stand-ins bind only those that NVIDIA has.
#define PER_THREAD_FORMS(name, type, parameters, ...)                                              \
    EXPORTED type wick_guest_##name##_ptsz parameters {                                            \
        is_default_stream_own = true;                                                              \
        type result = (__VA_ARGS__);                                                               \
        is_default_stream_own = false;                                                             \
        return result;                                                                             \
    }                                                                                              \
    EXPORTED __attribute__((alias("wick_guest_" #name "_ptsz")))                                   \
    type wick_guest_##name##_ptds parameters;
#define NO_FORMS(...)
#define FORMS_IN_CUDA ~, PER_THREAD_FORMS
#define FORMS_IN_CUDART ~, PER_THREAD_FORMS
#define SECOND_OF(first, second, ...) second
#define FORMS_OF(...) SECOND_OF(__VA_ARGS__, NO_FORMS, ~)

#define COUNTED(library, name, type, ...)                                                          \
    __extension__({                                                                                \
        const stats_scope begun = stats_begin(CALL_##name);                                        \
        type outcome = (__VA_ARGS__);                                                              \
        end_call(begun, LIBRARY_##library, _Generic(outcome, int : outcome, default : 0));         \
        outcome;                                                                                   \
    })
#define OWN_AS(library, name, mode, type, parameters, ...)                                         \
    EXPORTED type wick_guest_##name parameters {                                                   \
        return COUNTED(library, name, type, __VA_ARGS__);                                          \
    }                                                                                              \
    FORMS_OF(FORMS_IN_##library)(name, type, parameters, COUNTED(library, name, type, __VA_ARGS__))
#define AS_NAME(i, name, type, passing, kind, bytes) name
#define CALL(library, name, mode, ...)                                                             \
    OWN_AS(library, name, mode, int, (EACH(AS_PARAMETER, __VA_ARGS__)),                            \
           inner_##name(EACH(AS_NAME, __VA_ARGS__)))
#define INNER(...)
#include "forward/calls.def"
