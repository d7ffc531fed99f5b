#include "runtime/service/memory_pool.h"

#include "runtime/remote/protocol.h"

#include <stdlib.h>

enum { MOST_SPARES = 64, MOST_SPARE_BYTES = 1 << 30 };

typedef struct spare {
    void *memory;
    uint64_t bytes;
    struct spare *older;
} spare;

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
            wick_free(own->device, unlink_spare(own, link));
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
    if (wick_alloc(own->device, bytes, out_memory) == WICK_OK) return WICK_OK;
    keep_at_most(own, 0);
    return wick_alloc(own->device, bytes, out_memory);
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
    if (!kept) return wick_free(own->device, memory);
    *kept = (spare){memory, bytes, own->spares};
    own->spares = kept;
    own->spare_bytes += bytes;
    keep_at_most(own, MOST_SPARE_BYTES);
}

void memory_pool_release(memory_pool *own) {
    keep_at_most(own, 0);
}
