// Takes the place of the driver: one small GPU, which keeps a word for each granule of its memory.
// It aborts if memory is mapped twice, or is unmapped, released or copied when it should not be.
#pragma once

#include "forward/messages.h"
#include "support/nvidia/driver.h"

enum { GPU_GRANULES = 12, ADDRESS_GRANULES = 2048 };

typedef struct small_gpu {
    int free_granules;
    int failing_call; // Counts down those that may fail, and fails the one that finds it 1.
    int mappings;
} small_gpu;

extern small_gpu the_gpu;

void small_gpu_reset(void);
// The word of the granule at that address. NULL unless it is mapped, with access.
uint64_t *word_at(CUdeviceptr address);
