// A library that is opened when it is first needed, and whose functions bind on their first call.
//
// Each library has a table, a .def file, with these rows. It undefines the macros when it ends.
//
//     TYPE(name, definition)
//     ENUMERATION(name, CONSTANT(name, value) ...)
//     FUNCTION(name without the library's prefix, suffix of its symbol, (parameters), (arguments))
#pragma once

#include "support/base/text.h"

#include <pthread.h>
#include <stdatomic.h>

// What a call returns if its library or symbol is missing. NVIDIA's codes are all below 1000.
enum { LIBRARY_CALL_MISSING = 0x10000 };

typedef struct lazy_library {
    const char *title;    // For messages.
    const char *variable; // If this is set, its path is the only place tried.
    // Calls library_try and its kin on each place, best first. They do nothing after a success.
    void (*search)(struct lazy_library *library);
    void (*after_opening)(const char *path); // Or NULL.

    pthread_once_t once;
    void *handle; // Never closed. NULL after a search that failed.
    const char *path;
    text tried;
} lazy_library;

// A path, or a bare name for the dynamic loader to look for.
void library_try(lazy_library *library, const char *path);
// Each file that matches `pattern`, which may have wildcards, under `folder`, which may be NULL.
void library_try_under(lazy_library *library, const char *folder, const char *pattern);

// Opens the library if nothing has yet. Fails with the places tried. `out_path` may be NULL.
wick_status library_load(lazy_library *library, const char **out_path);

// NULL if the library or the symbol is missing.
void *library_symbol(lazy_library *library, const char *symbol);
// The failure of this thread's latest library_symbol. That leaves the error message alone, so that
// calls which clean up after a failure do not hide it.
wick_status library_explain_missing(lazy_library *library);

// Threads that race to bind a slot all store the same address.
#define DEFINE_LAZY_FUNCTION(library, result, name, symbol, parameters, arguments)                 \
    result name parameters {                                                                       \
        static void *_Atomic slot;                                                                 \
        void *address = atomic_load_explicit(&slot, memory_order_acquire);                         \
        if (!address) {                                                                            \
            address = library_symbol(library, symbol);                                             \
            atomic_store_explicit(&slot, address, memory_order_release);                           \
        }                                                                                          \
        __typeof__(&(name)) const bound = address;                                                 \
        return bound ? bound arguments : (result)LIBRARY_CALL_MISSING;                             \
    }
