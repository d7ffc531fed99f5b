// Reads the kernels of many entries, on all threads and in bounded memory.
#pragma once

#include <wick/fatbin.h>

// It runs on the caller's thread, in the order of the entries. Either `kernels` or `fault` is
// NULL. Anything but WICK_OK ends the scan.
typedef wick_status visit_entry(void *context, const wick_entry *entry, const wick_kernels *kernels,
                                const char *fault);

// `gpu` is as wick_entry_kernels takes it.
wick_status scan_entries(const wick_entry *const *entries, size_t entry_count, int gpu,
                         visit_entry *visit, void *context);
