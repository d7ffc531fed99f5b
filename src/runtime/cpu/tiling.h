// How the CPU shares a task out among threads.
#pragma once

#include "runtime/device/device.h"

// Variants of compiled code. None changes a result.
enum {
    CPU_PLAIN,
    CPU_KEEPS_VALUES, // A row has at most CPU_KEPT_POINTS, so what several loops need can stay in
                      // the scratch.
    CPU_FLATTENS,     // Pointwise work on rows that are not whole vectors, with dense outputs.
    CPU_KIND_BITS = 2,
};

// Above its kind, a variant has a bit for each pattern that goes through panels: see panels.c.
static inline uint64_t variant_kind(uint64_t variant) {
    return variant & ((1 << CPU_KIND_BITS) - 1);
}

static inline bool is_turned_over(uint64_t variant, int pattern) {
    return pattern + CPU_KIND_BITS < 64 && variant >> (pattern + CPU_KIND_BITS) & 1;
}

// A panel of the usual width fits the first-level cache. A row that is reduced cannot be cut, so it
// may be longer.
enum { CPU_PANEL_ROWS = 16, CPU_PANEL_COLUMNS = 256, CPU_PANEL_ROW_POINTS = 2048 };

enum { CPU_KEPT_POINTS = 1 << 14 };

// The most columns in a chunk. Narrower strips are too short to stream well.
enum { CPU_WIDEST_COLUMNS = 4096 };

tiling cpu_tile(const task *work);
