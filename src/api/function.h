// A function from the inside.
#pragma once

#include "device/binding.h"

enum { FUNCTION_IDLE_BINDINGS = 32 };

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

    const kernel **kernels; // Those that it has used.
    size_t kernel_count;
};

struct wick_binding {
    wick_function *function;
    binding *bound;
    bool is_whole; // False after a refused call, which may have left some of its arguments behind.
};
