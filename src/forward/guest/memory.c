#include "forward/guest/memory.h"

#include "forward/guest/addresses.h"
#include "forward/guest/calls.h"
#include "forward/guest/copies.h"
#include "forward/guest/devices.h"
#include "forward/guest/graphs.h"
#include "forward/guest/pools.h"
#include "forward/guest/refusals.h"
#include "forward/guest/registry.h"
#include "forward/guest/streams.h"
#include "support/base/numbers.h"

#include <stdlib.h>

enum { PINNED_ALIGNMENT = 4096 };

int worker_allocate(int device, bool is_on_host, void **out, size_t bytes) {
    if (!out) return INVALID_VALUE;
    *out = NULL;
    if (!bytes) return 0;
    char *memory;
    PASS(heap_allocate(device, is_on_host, bytes, &memory));
    const range made = {memory, bytes, ALLOCATED, device};
    if (range_add(made)) {
        heap_free(made);
        return OUT_OF_MEMORY;
    }
    *out = memory;
    return 0;
}

int memory_allocate(void **out, size_t bytes) {
    PASS(guest_enter());
    const int device = device_of(NULL), status = worker_allocate(device, false, out, bytes);
    const bool may_fit_now = status == OUT_OF_MEMORY && pools_release(device);
    return may_fit_now ? worker_allocate(device, false, out, bytes) : status;
}

int worker_free(void *memory) {
    PASS(guest_enter());
    pools_forget(memory);
    const range freed = range_remove(memory, ALLOCATED);
    return freed.start ? heap_free(freed) : INVALID_VALUE;
}

int memory_free(void *memory) {
    PASS(guest_enter());
    if (!memory) {
        device_of(NULL); // Freeing NULL is how a program makes its context active.
        return 0;
    }
    PASS(worker_free(memory));
    return catch_up();
}

int memory_allocate_rows(void **out, size_t *out_pitch, size_t width, size_t height) {
    PASS(guest_enter());
    if (!out_pitch || width > INT32_MAX || height > UINT32_MAX) return INVALID_VALUE;
    *out_pitch =
        round_up((int64_t)width, max_i64(attributes_of(device_of(NULL))[ROW_ALIGNMENT], 1));
    return memory_allocate(out, *out_pitch * height);
}

// The address that a program would like is only a hint, and might be one of its own.
int memory_reserve(void **out, size_t bytes, size_t alignment, uint64_t flags) {
    PASS(inner_reserve(out, (int64_t)bytes, (int64_t)alignment, NULL, (int64_t)flags));
    return range_add((range){*out, bytes, RESERVED, device_of(NULL)}) ? OUT_OF_MEMORY : 0;
}

int memory_unreserve(void *start, size_t bytes) {
    return range_remove(start, RESERVED).start ? inner_unreserve(start, (int64_t)bytes)
                                               : INVALID_VALUE;
}

int device_reset(void) {
    PASS(device_synchronize(NULL));
    pools_release(device_of(NULL));
    for (void *memory; allocated_bytes(device_of(NULL), &memory);) PASS(worker_free(memory));
    unload_registered(device_of(NULL));
    return 0;
}

// ---- Pinned memory ----

int pinned_allocate(void **out, size_t bytes) {
    PASS(guest_enter());
    if (!out) return INVALID_VALUE;
    *out = NULL;
    if (!bytes) return 0;
    void *memory;
    if (posix_memalign(&memory, PINNED_ALIGNMENT, bytes) != 0) return OUT_OF_MEMORY;
    if (range_add((range){memory, bytes, PINNED, device_of(NULL)})) {
        free(memory);
        return OUT_OF_MEMORY;
    }
    *out = memory;
    return 0;
}

int pinned_free(void *memory) {
    PASS(guest_enter());
    const range freed = range_remove(memory, PINNED);
    if (!freed.start) return memory ? INVALID_VALUE : 0;
    PASS(await_uploads());
    PASS(await_downloads(memory, freed.bytes));
    free(memory);
    return 0;
}

int pinned_register(void *memory, size_t bytes) {
    PASS(guest_enter());
    return range_add((range){memory, bytes, REGISTERED, device_of(NULL)});
}

int pinned_unregister(void *memory) {
    PASS(await_uploads()); // The program will free the memory even if CUDA has had a fault.
    PASS(guest_enter());
    const range freed = range_remove(memory, REGISTERED);
    return freed.start ? await_downloads(memory, freed.bytes) : NOT_REGISTERED;
}
