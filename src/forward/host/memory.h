// What a guest allocates.
//
// So that cudaMalloc need not wait, the guest picks its addresses itself, and is granted some
// memory in advance. Another process could take the GPU's free memory at any time, so as much as
// was granted is held back, in one physical allocation that gives way when nothing else is left.
#pragma once

#include "forward/calls.h"
#include "forward/host/blocks.h"

typedef struct host host;

// The worker's pinned memory, or that of a GPU which cannot map any. It is never parked.
typedef struct fixed_allocation {
    uint64_t address;
    int64_t bytes;
    int device; // -1 if it is pinned.
} fixed_allocation;

// A guest has one at most, and any allocation that it waits for ends it.
typedef struct grant {
    int device;
    int64_t left;
    CUmemGenericAllocationHandle held_back;
    int64_t held_bytes;
    _Atomic int64_t held_until; // 0 if nothing is held back.
} grant;

// A block of another process's, among the addresses that were reserved for its allocation.
typedef struct imported_block {
    CUdeviceptr address, start;
    uint64_t bytes, span;
    int device; // That it was opened on.
} imported_block;

typedef struct guest_memory {
    block_table table;
    fixed_allocation *fixed;
    size_t fixed_count, fixed_capacity;
    imported_block *imports;
    size_t import_count, import_capacity;
    int64_t allocated; // Of every kind. It counts against --max-memory.
    grant granted;
} guest_memory;

// ---- memory.c ----

// Starts using a GPU, if the guest has not yet.
int open_gpu(host *self, int device);
// Under --max-memory.
int64_t room_under_limit(const host *self);
void count_allocated(host *self, int64_t change);
void release_held_back(host *self);
void end_grant(host *self);

// ---- ipc.c ----

CUresult import_open_to_peers(const guest_memory *all, const imported_block *own);

// ---- memory_calls.c ----

// What serves a call of the table in place of NVIDIA's function, which is `real`.
typedef int own_call(host *self, void *real, const word *arguments);
own_call *memory_call(call_id id); // NULL for most.
