// Reads the kernels of many entries, on all threads and in bounded memory.
#pragma once

#include <wick/fatbin.h>

// These run on the caller's thread, in the order of the entries. `kernels` is NULL for an entry
// that cannot be read, whose fault has been reported just before. Anything but WICK_OK ends the
// visits, but the faults of the entries that were read by then are still reported.
typedef wick_status visit_entry(void *context, const wick_entry *entry,
                                const wick_kernels *kernels);
typedef struct fault_reporter {
    void (*report)(void *context, const char *fault);
    void *context;
} fault_reporter;

// `gpu` is as wick_entry_kernels takes it.
wick_status scan_entries(const wick_entry *const *entries, size_t entry_count, int gpu,
                         fault_reporter faults, visit_entry *visit, void *context);
