// What an emulated kernel and the code that runs its threads share. Kernels include this as C++.
#pragma once

enum { WARP_LANES = 32 };

typedef struct grid_place {
    unsigned x, y, z;
} grid_place;

typedef struct emulated_block {
    grid_place thread, block, block_size, grid_size;
    // Waits for the lanes of `mask`, and gives what each lane of the warp has offered.
    const unsigned long long *(*meet_warp)(unsigned mask, unsigned long long offer);
    // Waits for every thread that has not returned, and counts those whose vote is not 0.
    int (*meet_block)(int vote);
} emulated_block;

typedef void emulated_kernel(const emulated_block *block, void **parameters);
