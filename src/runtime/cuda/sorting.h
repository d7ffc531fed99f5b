// The sizes that routines.cuh is written for, which the GPU's target repeats.
#pragma once

enum {
    CUDA_SORT_TILE = 4096,
    CUDA_SORT_BITS = 9,
    CUDA_SORT_BYTES = 8 * (CUDA_SORT_TILE + (1 << CUDA_SORT_BITS)), // Of shared memory.
};
