// How the CPU shares a task out among threads.
#pragma once

#include "runtime/device/device.h"

// Variants of compiled code. None changes a result.
enum {
    CPU_PLAIN,
    CPU_KEEPS_VALUES, // A row has at most CPU_KEPT_POINTS, so what several loops need can stay in
                      // the scratch.
    CPU_FLATTENS,     // Pointwise work on rows that are not whole vectors, with dense outputs.
};

enum { CPU_KEPT_POINTS = 1 << 14 };

// The most columns in a chunk. Narrower strips are too short to stream well.
enum { CPU_WIDEST_COLUMNS = 4096 };

tiling cpu_tile(const task *work);
