// Marking work for the profile. While none is running, a span costs one load.
#pragma once

#include "support/base/status.h"

#include <stdatomic.h>
#include <wick/profile.h>

#define EVENT_KINDS(X)                                                                             \
    X(CALL, "call")                                                                                \
    X(WAIT, "wait") /* A call that returns once the device has done all that came before it. */    \
    X(COMPILE, "compile")                                                                          \
    X(CPU, "cpu")                                                                                  \
    X(CUDA, "cuda")                                                                                \
    X(FLIGHT, "flight") /* From a call to a worker, until the wait that shows it to be done. */

typedef enum event_kind {
#define ENUMERATOR(id, name) EVENT_##id,
    EVENT_KINDS(ENUMERATOR)
#undef ENUMERATOR
        EVENT_KIND_COUNT
} event_kind;

// The number of the profile that is running, or 0.
extern atomic_uint profile_generation;

static inline bool profile_is_on(void) {
    return atomic_load_explicit(&profile_generation, memory_order_relaxed) != 0;
}

// A zeroed one is not being recorded.
typedef struct span {
    uint32_t generation, index;
} span;

span span_open(event_kind kind, const char *name, double bytes);
void span_close(span open, wick_status status);

static inline span span_begin(event_kind kind, const char *name, double bytes) {
    return profile_is_on() ? span_open(kind, name, bytes) : (span){0};
}

// Gives `status` back. A failure is recorded with its message.
static inline wick_status span_end(span open, wick_status status) {
    if (open.generation) span_close(open, status);
    return status;
}

// Says which kernel the span times.
void span_name_kernel(span open, const char *kernel);

// The body of a function that returns what `call` does, within a span.
#define RETURN_TIMED(kind, name, bytes, call)                                                      \
    do {                                                                                           \
        const span span_ = span_begin(kind, name, (double)(bytes));                                \
        return span_end(span_, call);                                                              \
    } while (0)

// The profiler of the program that wick runs in, which is told of every launch. `begin` gives NULL
// if it is not recording, and `end` is then not called.
typedef struct foreign_profiler {
    void *(*begin)(const char *kernel);
    void (*end)(void *range);
} foreign_profiler;

extern const foreign_profiler *_Atomic host_profiler; // Or NULL.

// ---- Work that ends later, or elsewhere ----

// The number of this thread's outermost span, or 0. Whatever that leads to is its work.
uint32_t profile_current_call(void);
// For a worker: this thread's next spans are the work of that call of its client's.
void profile_act_for(uint32_t call);

bool profile_wants_cuda(void);
// A kernel that has just been queued on a stream. It is shown once it is settled.
span span_defer(const char *track, const char *name, double bytes);
void span_settle(span deferred, int64_t start, int64_t end);

// Has `collect` called once as the running profile stops, and gives that profile, or else NULL.
typedef void profile_collector(void *context, wick_profile *profile);
wick_profile *profile_enlist(profile_collector *collect, void *context);
void profile_warn(wick_profile *profile, const char *format, ...) PRINTF_LIKE(2);
