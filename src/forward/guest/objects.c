#include "forward/guest/objects.h"

#include <stdlib.h>
#include <sys/mman.h>

digest unique_digest(void) {
    const word bytes[] = {UINT64_MAX, take_ticket()};
    return digest_of(bytes, sizeof bytes);
}

// Objects lie in one mapping that never moves, so finding one takes no lock.
static object *all;
static atomic_uint used; // Number 0 is no object's.
static uint32_t first_free;

static object *take_place(void) {
    if (first_free) {
        object *own = &all[first_free];
        first_free = own->next_free;
        return own;
    }
    if (!used) {
        all = mmap(NULL, MOST_HANDLES * sizeof *all, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (all == MAP_FAILED) return NULL;
        used = 1;
    }
    return used < MOST_HANDLES ? &all[used++] : NULL;
}

object *object_create(handle_kind kind, int device) {
    pthread_mutex_lock(&guest_lock);
    object *own = take_place();
    pthread_mutex_unlock(&guest_lock);
    if (own) *own = (object){.kind = kind, .device = device, .digest = unique_digest()};
    return own;
}

void object_release(object *gone) {
    free(gone->owned);
    pthread_mutex_lock(&guest_lock);
    gone->kind = NO_HANDLE;
    gone->capture_id = 0;
    gone->next_free = first_free;
    first_free = number_of(gone);
    pthread_mutex_unlock(&guest_lock);
}

int object_discard(object *gone, int status) {
    if (gone) object_release(gone);
    return status;
}

object *object_at(const void *handle, handle_kind kind) {
    const size_t count = used, offset = (uintptr_t)handle - (uintptr_t)all;
    if (offset >= count * sizeof *all || offset % sizeof *all) return NULL;
    object *own = &all[offset / sizeof *all];
    return own->kind == kind ? own : NULL;
}

uint32_t number_of(const object *own) {
    return own ? own - all : 0;
}

object *object_numbered(uint32_t number) {
    return number < used ? &all[number] : NULL;
}
