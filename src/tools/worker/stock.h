// A client's share of a device's memory.
//
// Blocks that are given back are kept for a while. Freeing one would wait for a GPU, and a new one
// costs a CPU its page faults. All work is in one stream, so any block can be used again at once.
#pragma once

#include "tools/worker/roster.h"

typedef struct stock {
    wick_device *device;
    uint64_t limit, used, spare_bytes;
    visit_record *record;
    struct spare *spares; // The latest first.
    size_t holds;         // While there are any, what is given back may still be in use.
} stock;

wick_status stock_take(stock *own, uint64_t bytes, void **out_memory);
void stock_give(stock *own, void *memory, uint64_t bytes);
void stock_release(stock *own);
