#include "runtime/service/memory_pool.h"

#include "runtime/remote/protocol.h"
#include "support/nvidia/context.h"

#include <stdlib.h>

enum { MOST_SPARES = 64, MOST_SPARE_BYTES = 1 << 30 };

typedef struct spare {
    void *memory;
    uint64_t bytes;
    struct spare *older;
} spare;

// ---- New memory. On a GPU it is counted among all clients', and idle guests make way for it. ----

typedef struct allocation {
    memory_pool *own;
    int64_t bytes;
    void *memory;
    wick_status status;
} allocation;

// So that it shows nothing of another client's.
static wick_status wipe(const gpu_share *share, void *memory, size_t bytes) {
    context_scope scope;
    TRY(context_enter(share->context, share->ordinal, true, &scope));
    return context_leave(&scope, cuda_check(cuda_MemsetD8Async((uintptr_t)memory, 0, bytes, NULL),
                                            "zeroing memory"));
}

static CUresult try_allocating(void *context) {
    allocation *job = context;
    const gpu_share *share = &job->own->share;
    if (share_charge(share, job->bytes)) {
        job->status = wick_alloc(job->own->device, job->bytes, &job->memory);
        if (job->status != WICK_OK) share_refund(share, job->bytes);
    } else {
        job->status =
            FAIL(WICK_NO_MEMORY, "the worker's clients hold all that it lends of this GPU");
    }
    return job->status == WICK_NO_MEMORY ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

static void deallocate(memory_pool *own, void *memory, uint64_t bytes) {
    wick_free(own->device, memory);
    if (own->share.context) share_refund(&own->share, (int64_t)bytes);
}

static wick_status allocate(memory_pool *own, uint64_t bytes, void **out_memory) {
    if (!own->share.context) return wick_alloc(own->device, bytes, out_memory);
    allocation job = {own, (int64_t)bytes, NULL, WICK_OK};
    share_obtain(&own->share, job.bytes, try_allocating, &job);
    TRY(job.status);
    share_keep_headroom(&own->share);
    const wick_status status = wipe(&own->share, job.memory, bytes);
    if (status == WICK_OK)
        *out_memory = job.memory;
    else
        deallocate(own, job.memory, bytes);
    return status;
}

// ---- Spares ----

static void *unlink_spare(memory_pool *own, spare **link) {
    spare *taken = *link;
    void *memory = taken->memory;
    own->spare_bytes -= taken->bytes;
    *link = taken->older;
    free(taken);
    return memory;
}

static void keep_at_most(memory_pool *own, uint64_t bytes) {
    size_t count = 0;
    for (spare **link = &own->spares; *link && !own->holds;) {
        if (count == MOST_SPARES || (*link)->bytes > bytes) {
            const uint64_t size = (*link)->bytes;
            deallocate(own, unlink_spare(own, link), size);
        } else {
            count++;
            bytes -= (*link)->bytes;
            link = &(*link)->older;
        }
    }
}

static wick_status find_memory(memory_pool *own, uint64_t bytes, void **out_memory) {
    for (spare **link = &own->spares; *link && !own->holds; link = &(*link)->older)
        if ((*link)->bytes == bytes) {
            *out_memory = unlink_spare(own, link);
            return WICK_OK;
        }
    if (own->spare_bytes > own->limit - own->used - bytes)
        keep_at_most(own, own->limit - own->used - bytes);
    if (own->spare_bytes > own->limit - own->used - bytes)
        return refuse_past_limit(own->limit, own->used + own->spare_bytes);
    if (allocate(own, bytes, out_memory) == WICK_OK) return WICK_OK;
    keep_at_most(own, 0);
    return allocate(own, bytes, out_memory);
}

wick_status memory_pool_take(memory_pool *own, uint64_t bytes, void **out_memory) {
    bytes = block_charge(bytes);
    if (bytes > own->limit - own->used) return refuse_past_limit(own->limit, own->used);
    TRY(find_memory(own, bytes, out_memory));
    own->used += bytes;
    record_memory(own->record, own->used);
    return WICK_OK;
}

void memory_pool_give(memory_pool *own, void *memory, uint64_t bytes) {
    spare *kept = malloc(sizeof *kept);
    if (!kept && own->holds) return; // It stays charged, until the process ends.
    bytes = block_charge(bytes);
    own->used -= bytes;
    record_memory(own->record, own->used);
    if (!kept) return deallocate(own, memory, bytes);
    *kept = (spare){memory, bytes, own->spares};
    own->spares = kept;
    own->spare_bytes += bytes;
    keep_at_most(own, MOST_SPARE_BYTES);
}

void memory_pool_release(memory_pool *own) {
    keep_at_most(own, 0);
}
