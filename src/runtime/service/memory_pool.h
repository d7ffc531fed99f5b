// A client's share of a device's memory.
//
// Blocks that are given back are kept for a while. Freeing one would wait for a GPU, and a new one
// costs a CPU its page faults. All work is in one stream, so any block can be used again at once.
#pragma once

#include "net/sharing/sharing.h"

typedef struct memory_pool {
    wick_device *device;
    client_record *record; // Where `used` is shown to others.
    uint64_t limit, used, spare_bytes;
    struct spare *spares; // The latest first.
    size_t holds;         // While there are any, what is given back may still be in use.
    gpu_share share;      // It has no context unless the device is a GPU.
} memory_pool;

wick_status memory_pool_take(memory_pool *own, uint64_t bytes, void **out_memory);
void memory_pool_give(memory_pool *own, void *memory, uint64_t bytes);
void memory_pool_release(memory_pool *own);
