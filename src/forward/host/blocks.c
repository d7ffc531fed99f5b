#include "forward/host/blocks.h"

#include "forward/host/mover.h"
#include "forward/host/offers.h"
#include "support/base/numbers.h"
#include "support/base/table.h"
#include "support/nvidia/context.h"

#include <sys/mman.h>

// Blocks move in batches, so that small ones keep all the threads busy too.
enum { BATCH_BLOCKS = 512 };
#define BATCH_BYTES ((int64_t)2 << 30)

typedef struct batch {
    block *blocks[BATCH_BLOCKS];
    size_t count;
    int64_t bytes;
} batch;

static bool is_full(const batch *some) {
    return some->count == BATCH_BLOCKS || some->bytes >= BATCH_BYTES;
}

static void add_to_batch(batch *some, block *own) {
    some->blocks[some->count++] = own;
    some->bytes += own->bytes;
}

static CUresult enter_gpu(const gpu_memory *gpu, context_scope *out) {
    return context_enter(gpu->share.context, gpu->share.ordinal, true, out) == WICK_OK
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult finish_all_work(const block_table *all) {
    CUresult status = CUDA_SUCCESS;
    for (const gpu_memory *gpu = all->gpus; gpu < all->gpus + MOST_GPUS && !status; gpu++) {
        context_scope scope;
        if (!gpu->share.context || (status = enter_gpu(gpu, &scope))) continue;
        status = cuda_CtxSynchronize();
        context_leave(&scope, WICK_OK);
    }
    return status;
}

// ---- Physical memory, and its mappings ----

CUresult physical_create(const gpu_share *share, const memory_properties *wanted, int64_t bytes,
                         CUmemGenericAllocationHandle *out) {
    if (!share_charge(share, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    const CUresult status = cuda_MemCreate(out, bytes, (const CUmemAllocationProp *)wanted, 0);
    if (status) share_refund(share, bytes);
    return status;
}

void physical_release(const gpu_share *share, CUmemGenericAllocationHandle handle, int64_t bytes) {
    cuda_MemRelease(handle);
    share_refund(share, bytes);
}

CUresult allow_access(const alias *place) {
    memory_access each[MOST_GPUS];
    size_t count = 0;
    for (int device = 0; device < MOST_GPUS; device++)
        if (place->readers >> device & 1)
            each[count++] =
                (memory_access){{CU_MEM_LOCATION_TYPE_DEVICE, device},
                                place->writers >> device & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                             : CU_MEM_ACCESS_FLAGS_PROT_READ};
    if (!count) return CUDA_SUCCESS;
    return cuda_MemSetAccess(place->address, place->bytes, (const CUmemAccessDesc *)each, count);
}

static alias home_of(const block_table *all, const block *own) {
    const uint64_t peers = own->is_physical ? 0 : all->gpus[gpu_of(own)].peers;
    const uint64_t users = (uint64_t)1 << gpu_of(own) | peers;
    return (alias){own->address, own->address, own->bytes, 0, users, users};
}

CUresult block_open_to_peers(const block_table *all, const block *own) {
    const alias home = home_of(all, own);
    return own->is_resident ? allow_access(&home) : CUDA_SUCCESS;
}

static CUresult map_at(const alias *place, const block *own) {
    CUresult status = cuda_MemMap(place->address, place->bytes, place->offset, own->handle, 0);
    if (!status && (status = allow_access(place))) cuda_MemUnmap(place->address, place->bytes);
    return status;
}

// With those of its aliases that come before that index.
static void unmap_block(const block_table *all, const block *own, size_t alias_count) {
    for (size_t i = 0; own->is_physical && i < alias_count; i++)
        if (all->aliases[i].of == own->address)
            cuda_MemUnmap(all->aliases[i].address, all->aliases[i].bytes);
    cuda_MemUnmap(own->address, own->bytes);
}

static CUresult map_block(const block_table *all, const block *own) {
    const alias home = home_of(all, own);
    CUresult status = map_at(&home, own);
    for (size_t i = 0; own->is_physical && i < all->alias_count && !status; i++)
        if (all->aliases[i].of == own->address && (status = map_at(&all->aliases[i], own)))
            unmap_block(all, own, i);
    return status;
}

static CUresult give_memory(block_table *all, block *own) {
    gpu_memory *gpu = &all->gpus[gpu_of(own)];
    const gpu_share *share = &gpu->share;
    CUresult status = physical_create(share, &own->properties, own->bytes, &own->handle);
    // A system that cannot export memory still runs every program that shares none.
    if (status && status != CUDA_ERROR_OUT_OF_MEMORY && !own->is_physical &&
        own->properties.handle_types) {
        gpu->handle_types = own->properties.handle_types = 0;
        status = physical_create(share, &own->properties, own->bytes, &own->handle);
    }
    if (!status && (status = map_block(all, own))) physical_release(share, own->handle, own->bytes);
    return status;
}

static void take_memory(block_table *all, const block *own) {
    unmap_block(all, own, all->alias_count);
    physical_release(&all->gpus[gpu_of(own)].share, own->handle, own->bytes);
}

// ---- The table ----

static void drop_saved(block *own) {
    if (own->saved) munmap(own->saved, own->bytes);
    own->saved = NULL;
}

static void set_resident(block_table *all, block *own, bool is_resident) {
    holding *shown = all->gpus[gpu_of(own)].share.own;
    const int64_t change = is_resident ? own->bytes : -own->bytes;
    own->is_resident = is_resident;
    all->gpus[gpu_of(own)].absent -= change;
    if (own->saved) shown->parked -= change;
    if (!own->offer) shown->movable += change;
}

CUresult block_add(block_table *all, block fresh) {
    if (!table_reach(&all->blocks, &all->block_capacity, sizeof fresh, all->block_count))
        return CUDA_ERROR_OUT_OF_MEMORY;
    all->blocks[all->block_count++] = fresh;
    all->gpus[gpu_of(&fresh)].absent += fresh.bytes;
    return CUDA_SUCCESS;
}

CUresult block_offer(block_table *all, block *own) {
    if (own->offer) return CUDA_SUCCESS;
    own->offer = offer_add(&(offer){own->address, own->bytes, .memory = own->handle});
    if (!own->offer) return CUDA_ERROR_OUT_OF_MEMORY;
    all->gpus[gpu_of(own)].share.own->movable -= own->bytes;
    return CUDA_SUCCESS;
}

void block_remove(block_table *all, block *gone) {
    gpu_memory *gpu = &all->gpus[gpu_of(gone)];
    offer_withdraw(gone->offer);
    if (gone->is_resident) {
        take_memory(all, gone);
        set_resident(all, gone, false);
    }
    gpu->absent -= gone->bytes;
    if (gone->saved) gpu->share.own->parked -= gone->bytes;
    drop_saved(gone);
    if (gone->is_physical) cuda_MemAddressFree(gone->address, gone->bytes);
    *gone = all->blocks[--all->block_count];
}

block *block_at(block_table *all, CUdeviceptr address) {
    for (size_t i = all->block_count; i-- > 0;)
        if (all->blocks[i].address == address) return &all->blocks[i];
    return NULL;
}

// ---- Moving. The GPU's context is current. ----

static CUresult open_stream(gpu_memory *gpu) {
    return gpu->stream ? CUDA_SUCCESS : cuda_StreamCreate(&gpu->stream, CU_STREAM_NON_BLOCKING);
}

CUresult wipe_memory(gpu_memory *gpu, CUdeviceptr address, int64_t bytes) {
    CUresult status = open_stream(gpu);
    if (!status) status = cuda_MemsetD8Async(address, 0, bytes, gpu->stream);
    return status ? status : cuda_StreamSynchronize(gpu->stream);
}

// A block that has nothing saved is zeroed.
static CUresult copy_batch(gpu_memory *gpu, const batch *some, direction way) {
    transfer each[BATCH_BLOCKS];
    size_t count = 0;
    CUresult status = open_stream(gpu);
    for (size_t i = 0; i < some->count && !status; i++) {
        const block *own = some->blocks[i];
        if (own->saved)
            each[count++] = (transfer){own->address, own->saved, own->bytes};
        else
            status = cuda_MemsetD8Async(own->address, 0, own->bytes, gpu->stream);
    }
    if (!status && count) status = move_memory(each, count, way, gpu->stream);
    const CUresult landed = gpu->stream ? cuda_StreamSynchronize(gpu->stream) : CUDA_SUCCESS;
    return status ? status : landed;
}

// From `*next` on, which it advances.
static CUresult bring_in_batch(block_table *all, int device, size_t *next) {
    batch some = {0};
    CUresult given = CUDA_SUCCESS;
    for (; *next < all->block_count && !is_full(&some) && !given; ++*next) {
        block *own = &all->blocks[*next];
        if (own->is_resident || gpu_of(own) != device) continue;
        given = give_memory(all, own);
        if (!given) add_to_batch(&some, own);
    }
    const CUresult copied = copy_batch(&all->gpus[device], &some, TO_GPU);
    for (size_t i = 0; i < some.count; i++) {
        if (copied) {
            take_memory(all, some.blocks[i]);
        } else {
            set_resident(all, some.blocks[i], true);
            drop_saved(some.blocks[i]);
        }
    }
    return copied ? copied : given;
}

CUresult blocks_bring_in(block_table *all, int device, size_t first) {
    context_scope scope;
    CUresult status = enter_gpu(&all->gpus[device], &scope);
    if (status) return status;
    for (size_t next = first; next < all->block_count && !status;)
        status = bring_in_batch(all, device, &next);
    context_leave(&scope, WICK_OK);
    return status;
}

// The smallest block that would be enough, or else the largest, since each block costs some calls
// of the driver's. NULL if none may go.
static block *choose_block(block_table *all, int device, int64_t wanted, int64_t most) {
    block *best = NULL;
    for (block *each = all->blocks; each < all->blocks + all->block_count; each++) {
        if (!each->is_resident || each->saved || each->offer || gpu_of(each) != device ||
            each->bytes > most)
            continue;
        const bool is_better =
            !best || (best->bytes >= wanted ? each->bytes >= wanted && each->bytes < best->bytes
                                            : each->bytes > best->bytes);
        if (is_better) best = each;
    }
    return best;
}

// Gives the bytes that it parked.
static int64_t park_batch(block_table *all, int device, int64_t wanted, int64_t most) {
    batch some = {0};
    while (some.bytes < wanted && !is_full(&some)) {
        block *own = choose_block(all, device, wanted - some.bytes, most - some.bytes);
        if (!own) break;
        char *room =
            mmap(NULL, own->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (room == MAP_FAILED) break;
        own->saved = room;
        add_to_batch(&some, own);
    }
    const CUresult status = copy_batch(&all->gpus[device], &some, TO_HOST);
    for (size_t i = 0; i < some.count; i++) {
        if (status) {
            drop_saved(some.blocks[i]);
        } else {
            take_memory(all, some.blocks[i]);
            set_resident(all, some.blocks[i], false);
        }
    }
    return status ? 0 : some.bytes;
}

void blocks_park(block_table *all, int device, int64_t wanted, int64_t most) {
    context_scope scope;
    if (enter_gpu(&all->gpus[device], &scope)) return;
    for (int64_t parked = 0, more = 1; more && parked < wanted; parked += more)
        more = park_batch(all, device, wanted - parked, most - parked);
    context_leave(&scope, WICK_OK);
}
