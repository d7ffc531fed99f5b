// How the CPU shares a task out among threads.
#pragma once

#include "runtime/device/device.h"

// A variant of compiled code is a set of these bits. None changes a result.
enum {
    CPU_PLAIN = 0,
    // A row has at most CPU_KEPT_POINTS, so what several loops need can stay in the scratch.
    CPU_KEEPS_VALUES = 1,
    // Pointwise work on rows that are not whole vectors, with dense outputs. It has no other bit.
    CPU_FLATTENS = 2,
    // The last axis has at most CPU_WIDEST_COLUMNS, so what follows from it alone can stay in the
    // scratch: see source/columns.c.
    CPU_KEEPS_COLUMNS = 4,
    // In pointwise work, they may follow from any axis but the one before the last, and are worked
    // out again each time that one starts. The scale of each image's channels is such a value.
    CPU_RENEWS_COLUMNS = 8,
    // The loops take a few strips at a time: see source/panels.c.
    CPU_GOES_BY_PANELS = 16,
    // From this bit up there is one for each pattern that is turned over into a panel.
    CPU_FIRST_PANEL_BIT = 5,
};

static inline bool is_turned_over(uint64_t variant, int pattern) {
    return pattern + CPU_FIRST_PANEL_BIT < 64 && variant >> (pattern + CPU_FIRST_PANEL_BIT) & 1;
}

// A panel of the usual width fits the first-level cache. A row that is reduced cannot be cut, so it
// may be longer.
enum { CPU_PANEL_ROWS = 16, CPU_PANEL_COLUMNS = 256, CPU_PANEL_ROW_POINTS = 2048 };

enum { CPU_KEPT_POINTS = 1 << 14 };

// The most columns in a chunk. Narrower strips are too short to stream well.
enum { CPU_WIDEST_COLUMNS = 4096 };

// It is a load or an index that stands still on the axes that kept columns must.
bool is_column_source(const program *code, const instruction *step, bool renews);

tiling cpu_tile(const task *work);
