// The sizes of a GPU's sort. Its target description gives them to the compiler, and
// cuda/routines.cuh has them compiled in. Generated kernels may begin with this text.
#pragma once

enum {
    CUDA_SORT_TILE = 4096,
    CUDA_SORT_BITS = 9,
    CUDA_SORT_BYTES = 8 * (CUDA_SORT_TILE + (1 << CUDA_SORT_BITS)), // Of shared memory.
};
