// Reads the kernels of many entries, on all threads and in bounded memory.
#pragma once

#include <wick/fatbin.h>

// Anything but WICK_OK ends the scan. `kernels` is NULL if the entry has a fault.
typedef wick_status visit_entry(void *context, const wick_entry *entry,
                                const wick_kernels *kernels);

// The callbacks run on the caller's thread, in the order of the entries.
typedef struct entry_scan {
    const wick_entry *const *entries;
    size_t count;
    int gpu; // As wick_entry_kernels takes it.
    visit_entry *visit;
    void *visit_context;
    void (*on_fault)(void *context, const char *message);
    void *fault_context;
} entry_scan;

wick_status scan_entries(const entry_scan *scan);
