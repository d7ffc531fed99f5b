// What a test can set and see of the mock driver, as its symbol `mock_gpu`.
#pragma once

#include <stddef.h>

enum { MOCK_GPUS = 8, MOCK_KERNEL_BYTES = 2 << 20, MOCK_CAPTURING_STREAM = 7 };

typedef struct mock_gpu_state {
    int driver_version, sm_arch;
    size_t free_bytes;  // Allocations and kernels take from it.
    size_t stack_bytes; // That the next launch takes.
    int loads, launches, uploads, zeroings;
} mock_gpu_state;
