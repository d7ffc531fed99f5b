#include "forward/guest/mirrors.h"

#include "forward/guest/copies.h"
#include "forward/guest/devices.h"
#include "forward/guest/graphs.h"
#include "forward/guest/memory.h"

#include <stdlib.h>

enum { KEPT_ALIGNMENT = 256 };

static int send_block(struct mirror *own, object *stream) {
    const size_t bytes = own->block.bytes;
    if (!(own->before = malloc(2 * bytes))) return OUT_OF_MEMORY;
    PASS(memory_allocate_on(device_of(stream), &own->allocation, bytes + KEPT_ALIGNMENT));
    own->there = (char *)own->allocation + (uintptr_t)own->block.start % KEPT_ALIGNMENT;
    PASS(await_downloads(own->block.start, bytes));
    memcpy(own->before, own->block.start, bytes);
    return copy_in(own->there, own->before, bytes, COPY_UP, stream);
}

// Another thread may be writing other parts of the block.
static int fetch_changes(const struct mirror *own, object *stream) {
    char *after = own->before + own->block.bytes;
    PASS(copy_in(after, own->there, own->block.bytes, COPY_DOWN, stream));
    for (size_t i = 0; i < own->block.bytes; i++)
        if (after[i] != own->before[i]) own->block.start[i] = after[i];
    return 0;
}

int mirror_address(mirrors *all, object *stream, word *address, const char *taker) {
    const range block = range_around(pointer_of_word(*address));
    struct mirror *own = all->each;
    while (own < all->each + all->count && own->block.start != block.start) own++;
    const char *excess = capture_of(stream)                  ? "within a graph"
                         : block.bytes > MOST_MIRRORED_BYTES ? "in a block of over 16 MiB"
                         : own == all->each + MOST_MIRRORS   ? "in over 16 blocks"
                                                             : NULL;
    if (excess) {
        say("%.200s was given pinned memory %s, which a worker's GPU cannot reach. Copy it there",
            taker, excess);
        return NOT_SUPPORTED;
    }
    if (own == all->each + all->count) {
        *own = (struct mirror){.block = block};
        all->count++, all->stream = stream;
        PASS(send_block(own, stream));
    }
    *address += (uintptr_t)own->there - (uintptr_t)block.start;
    return 0;
}

void mirror_end(const mirrors *all, word *address) {
    for (const struct mirror *own = all->each; own < all->each + all->count; own++)
        if (*address == (uintptr_t)own->block.start + own->block.bytes)
            *address = (uintptr_t)own->there + own->block.bytes;
}

int mirrors_finish(mirrors *all, int status) {
    for (const struct mirror *own = all->each; own < all->each + all->count; own++) {
        if (!status) status = fetch_changes(own, all->stream);
        memory_free(own->allocation);
        free(own->before);
    }
    return status;
}
