// Copies between a GPU and pageable memory, for parking.
//
// Pinning memory takes far longer than copying it, and one thread cannot fill or read the host's
// pages as fast as the bus carries them. So many threads pass pieces through a few pinned buffers.
#pragma once

#include "support/nvidia/driver.h"

typedef struct transfer {
    CUdeviceptr on_gpu;
    char *on_host;
    size_t bytes;
} transfer;

typedef enum direction { TO_HOST, TO_GPU } direction;

// The context that is current must be `stream`'s. It returns once all have landed, or after a
// failure with some perhaps still in the stream.
CUresult move_memory(const transfer *each, size_t count, direction way, CUstream stream);
