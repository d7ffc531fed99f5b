#include "forward/guest/mirrors.h"

#include "forward/guest/copies.h"
#include "forward/guest/graphs.h"
#include "forward/guest/memory.h"
#include "forward/guest/refusals.h"
#include "support/base/numbers.h"

#include <stdlib.h>

enum { KEPT_ALIGNMENT = 256 };

int refuse_pinned(const char *function, const char *how) {
    return refuse_because(
        "%.200s was given pinned memory %s, which a worker's GPU cannot reach. Copy it there",
        function, how);
}

// ---- Addresses ----

static int check_room(const mirrors *all, const char *function) {
    return all->count < MOST_MIRRORS ? 0 : refuse_pinned(function, "in over 16 blocks");
}

static void move_address(const struct mirror *own, word *address) {
    *address += (uintptr_t)own->there - (uintptr_t)own->here;
}

static int add_mirror(mirrors *all, int device, struct mirror fresh, word *address,
                      const char *function) {
    PASS(check_room(all, function));
    PASS(
        worker_allocate(device, fresh.is_on_host, &fresh.allocation, fresh.bytes + KEPT_ALIGNMENT));
    fresh.there = (char *)fresh.allocation + (uintptr_t)fresh.here % KEPT_ALIGNMENT;
    all->each[all->count++] = fresh;
    move_address(&fresh, address);
    return 0;
}

static bool is_copy_of(const struct mirror *own, range block) {
    return own->kind == WHOLE_BLOCK && own->here == block.start && own->bytes == block.bytes;
}

static bool use_known_block(const mirrors *all, range block, word *address) {
    const struct mirror *own = all->each, *end = own + all->count;
    while (own < end && !is_copy_of(own, block)) own++;
    if (own < end) move_address(own, address);
    return own < end;
}

static int place_block(mirrors *all, int device, bool is_on_host, word *address,
                       const char *function) {
    const range block = range_around(pointer_of_word(*address));
    if (use_known_block(all, block, address)) return 0;
    if (block.bytes > MOST_MIRRORED_BYTES)
        return refuse_pinned(function, "in a block of over 16 MiB");
    const struct mirror fresh = {WHOLE_BLOCK, block.start, .bytes = block.bytes,
                                 .is_on_host = is_on_host};
    return add_mirror(all, device, fresh, address, function);
}

int mirror_block(mirrors *all, int device, word *address, const char *function) {
    return place_block(all, device, false, address, function);
}

int mirror_scalar(mirrors *all, int device, word *address, size_t bytes, mirror_kind kind) {
    char *here = pointer_of_word(*address);
    const range block = range_around(here);
    if (use_known_block(all, block, address)) return 0;
    bytes = min_i64((int64_t)bytes, block.start + block.bytes - here);
    return add_mirror(all, device, (struct mirror){kind, here, .bytes = bytes}, address,
                      "a library");
}

void mirror_end(const mirrors *all, word *address) {
    for (const struct mirror *own = all->each; own < all->each + all->count; own++)
        if (*address == (uintptr_t)own->here + own->bytes) move_address(own, address);
}

// ---- Descriptors ----

// The program may have freed the block since.
static bool is_live(const struct mirror *own) {
    const range block = range_around(own->here);
    return is_pinned(block.kind) && is_copy_of(own, block);
}

static void drop_stale(mirrors *all) {
    for (int i = all->count - 1; i >= 0; i--) {
        if (is_live(&all->each[i])) continue;
        worker_free(all->each[i].allocation);
        all->each[i] = all->each[--all->count];
    }
}

// Only cuDNN knows whether the GPU or the host reads a tensor of a pack, so both can reach its
// copy.
int mirror_held(object *holder, word *address, const char *function) {
    if (!holder->held && !(holder->held = calloc(1, sizeof *holder->held))) return OUT_OF_MEMORY;
    drop_stale(holder->held);
    return place_block(holder->held, holder->device, holder->kind == DNN_BACKEND, address,
                       function);
}

void unmirror_held(const object *holder, word *address) {
    for (int i = 0; holder->held && i < holder->held->count; i++) {
        const struct mirror *own = &holder->held->each[i];
        const word offset = *address - (uintptr_t)own->there;
        if (offset < own->bytes) *address = (uintptr_t)own->here + offset;
    }
}

int mirrors_borrow(mirrors *all, const object *holder, const char *function) {
    for (int i = 0; holder->held && i < holder->held->count; i++) {
        struct mirror borrowed = holder->held->each[i];
        if (!is_live(&borrowed)) continue;
        PASS(check_room(all, function));
        borrowed.allocation = NULL;
        all->each[all->count++] = borrowed;
    }
    return 0;
}

void mirrors_drop(object *holder) {
    if (!holder->held) return;
    for (int i = 0; i < holder->held->count; i++) worker_free(holder->held->each[i].allocation);
    free(holder->held);
    holder->held = NULL;
}

// ---- Contents ----

static int send_block(struct mirror *own, object *stream) {
    if (!(own->before = malloc(2 * own->bytes))) return OUT_OF_MEMORY;
    PASS(await_downloads(own->here, own->bytes));
    memcpy(own->before, own->here, own->bytes);
    return copy_bytes(own->there, own->before, own->bytes, COPY_TO_DEVICE, stream, true);
}

// A scalar that is to be written goes too, in case the work leaves it alone.
int mirrors_fill(mirrors *all, object *stream, const char *function) {
    for (struct mirror *own = all->each; own < all->each + all->count; own++) {
        if (own->kind != WHOLE_BLOCK)
            PASS(copy_async(own->there, own->here, own->bytes, COPY_TO_DEVICE, stream));
        else
            PASS(capture_of(stream) ? refuse_pinned(function, "within a graph")
                                    : send_block(own, stream));
    }
    return 0;
}

// Only the bytes that the work changed are written, since another thread may be writing the others.
static int fetch_changes(const struct mirror *own, object *stream) {
    if (own->kind == SCALAR_READ) return 0;
    if (own->kind == SCALAR_WRITTEN)
        return copy_async(own->here, own->there, own->bytes, COPY_TO_HOST, stream);
    char *after = own->before + own->bytes;
    PASS(copy_bytes(after, own->there, own->bytes, COPY_TO_HOST, stream, true));
    for (size_t i = 0; i < own->bytes; i++)
        if (after[i] != own->before[i]) own->here[i] = after[i];
    return 0;
}

int mirrors_finish(mirrors *all, object *stream, int status) {
    for (const struct mirror *own = all->each; own < all->each + all->count; own++) {
        if (!status) status = fetch_changes(own, stream);
        free(own->before);
        if (!own->allocation) continue;
        const int kept = capture_of(stream) ? replay_adopt(replay_of(stream), own->allocation)
                                            : worker_free(own->allocation);
        if (!status) status = kept;
    }
    return status;
}
