// The inside of a wick_function, for the Python extension and a worker.
#pragma once

#include "runtime/device/binding.h"
#include "support/profile/span.h"

enum { FUNCTION_IDLE_BINDINGS = 64 };

struct wick_function {
    callee callee;
    atomic_int references;
    pthread_mutex_t lock; // Guards the rest.

    // The bindings of recent calls that no thread is running, the latest first.
    struct idle_binding {
        binding *bound;
        wick_stream stream;
    } idle[FUNCTION_IDLE_BINDINGS];
    size_t idle_count;

    uint64_t *kernels; // The hashes of those that it has used, which may since have been dropped.
    size_t kernel_count;
};

struct wick_binding {
    wick_function *function;
    binding *bound;
    bool can_repeat; // A refused call may have left only some of its arguments in the table.
};

// wick_call, for a caller that has a span of its own.
wick_status function_call(wick_function *function, const wick_arg *args, size_t count,
                          wick_stream stream);

// The steps of wick_call. Take an idle binding that fits the arguments, or else bind a new one. It
// is the caller's alone until function_keep makes it idle again. A run may replace it.
binding *function_take(wick_function *function, binding_kind kind, const wick_arg *args,
                       size_t count, wick_stream stream);
wick_status function_bind(wick_function *function, binding_kind kind, const wick_arg *args,
                          size_t count, binding **out);
wick_status function_run(wick_function *function, binding **bound, wick_stream stream);
void function_keep(wick_function *function, binding *bound, wick_stream stream);
// Frees the workspaces of the idle ones.
void function_shrink(wick_function *function);

// How to allocate a result. A call gives a result's tensor at every position or at none, so one
// that is a view at only some positions, as a reshape can be, is copied at all of them.
size_t outline_length(const binding *outline, size_t result); // 1 unless it is a list.
bool outline_is_view(const binding *outline, size_t result);
bool outline_is_list(const binding *outline, size_t result);
wick_layout outline_copy(const binding *outline, size_t result, size_t position);
