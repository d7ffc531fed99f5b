// A guest's memory on the GPUs, as blocks that can be parked on the host and brought back at the
// same addresses. The caller keeps two threads from using it at once.
#pragma once

#include "forward/messages.h"
#include "net/sharing/sharing.h"
#include "support/nvidia/mapping.h"

// One physical allocation of the driver's.
typedef struct block {
    CUdeviceptr address; // Where it is mapped. This also names it.
    int64_t bytes;
    memory_properties properties; // Their location is its GPU.
    CUmemGenericAllocationHandle handle;
    bool is_resident;
    char *saved; // Its bytes while it is parked. NULL if it has never been resident.
    // The program made it with cuMemCreate, and knows it by its aliases. Its own address is
    // reserved for it alone, and the program's handle is one of its users.
    bool is_physical;
    size_t users;
    uint64_t offer; // Its serial, or 0: see offers.h. A block that has one is never parked.
} block;

// Where the program has mapped a physical block. A mask has a bit for each GPU.
typedef struct alias {
    CUdeviceptr address, of;
    size_t bytes, offset;
    uint64_t readers, writers;
} alias;

typedef struct gpu_memory {
    gpu_share share;
    CUstream stream;   // For zeroing and moving blocks.
    uint64_t peers;    // The other GPUs that may reach what cudaMalloc gives on this one.
    CUdeviceptr start; // Of the addresses that the guest picks from.
    int64_t bytes, granule;
    int64_t absent;   // The bytes of blocks that are not resident, be they parked or new.
    int handle_types; // Of new blocks. Only memory that was made for it can be exported.
} gpu_memory;

typedef struct block_table {
    gpu_memory gpus[MOST_GPUS];
    block *blocks;
    alias *aliases;
    size_t block_count, block_capacity, alias_count, alias_capacity;
} block_table;

static inline int gpu_of(const block *own) {
    return own->properties.location.id;
}

static inline memory_properties plain_properties(int device) {
    return (memory_properties){CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
}

// Physical memory that is counted in the share, and mapped nowhere.
CUresult physical_create(const gpu_share *share, const memory_properties *wanted, int64_t bytes,
                         CUmemGenericAllocationHandle *out);
void physical_release(const gpu_share *share, CUmemGenericAllocationHandle handle, int64_t bytes);

CUresult allow_access(const alias *place);
// Zeroes new memory, so that it shows nothing of another client's.
CUresult wipe_memory(gpu_memory *gpu, CUdeviceptr address, int64_t bytes);

// A new block has no memory anywhere until it is brought in.
CUresult block_add(block_table *all, block fresh);
// The last block takes its place. No work may be using it.
void block_remove(block_table *all, block *gone);
block *block_at(block_table *all, CUdeviceptr address); // Or NULL.
CUresult block_open_to_peers(const block_table *all, const block *own);

// Makes the blocks of that GPU resident, from index `first` on, as far as there is memory for them.
// Those that stay parked have lost nothing.
CUresult blocks_bring_in(block_table *all, int device, size_t first);
// Parks blocks until they come to `wanted` bytes, without passing `most`. The GPUs must be idle.
void blocks_park(block_table *all, int device, int64_t wanted, int64_t most);
// Unless it has been offered already. It must be resident, and able to be exported.
CUresult block_offer(block_table *all, block *own);

// Waits for the work of every GPU that the guest has used. No capture may be under way.
CUresult finish_all_work(const block_table *all);
