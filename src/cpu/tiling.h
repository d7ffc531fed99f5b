// How the CPU shares a task out among threads.
#pragma once

#include "device/device.h"

// The one variant: a row has at most CPU_KEPT_POINTS, so values that several of its loops need can
// stay in the scratch between them.
enum { CPU_KEEPS_VALUES = 1, CPU_KEPT_POINTS = 1 << 14 };

// The most columns in a chunk. Narrower strips are too short to stream well.
enum { CPU_WIDEST_COLUMNS = 4096 };

tiling cpu_tile(const wick_device *device, const task *work);
