#include "forward/guest/heap.h"

#include "forward/guest/calls.h"
#include "forward/guest/streams.h"
#include "support/base/clock.h"
#include "support/base/numbers.h"
#include "support/base/table.h"

#include <stdlib.h>

// As in NVIDIA's driver, small allocations share a granule, in units of 512 bytes or more.
enum { UNITS = LEAST_GRANULE / 512 };

// Whole granules that the worker has mapped: one large allocation, or one granule of small ones.
typedef struct run {
    char *start;
    size_t bytes;
    char *is_used; // For each unit. NULL if the allocation is large.
    size_t free_units;
} run;

typedef struct heap {
    char *start;
    size_t bytes, granule; // Both are 0 if the GPU cannot map memory.
    run *runs;             // By address.
    size_t count, capacity;
    bool is_open;
    atomic_bool is_nearly_full;
} heap;

// It guards all of this, and is held while a request is made, so that the worker sees the same
// order.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static heap heaps[MOST_GPUS];
static struct grant {
    int device;
    size_t left;
    int64_t until;
} granted;
static size_t captures;
static range *kept; // What was freed during them.
static size_t kept_count, kept_capacity;

bool is_nearly_full(int device) {
    return heaps[device].is_nearly_full;
}

// ---- Requests ----

static int read_range(void *context, decoder in) {
    heap *own = context;
    own->start = pointer_of_word(get_u64(&in));
    own->bytes = get_u64(&in);
    own->granule = get_u64(&in);
    own->is_open = true;
    return 0;
}

static int open_heap(int device) {
    if (heaps[device].is_open) return 0;
    begin_question(FORWARD_RESERVE, device);
    PASS(ask_question(read_range, &heaps[device]));
    note_no_work();
    return 0;
}

// `context` is where to put an address, if the answer begins with one.
static int read_grant(void *context, decoder in) {
    if (context) *(char **)context = pointer_of_word(get_u64(&in));
    granted.left = get_u64(&in);
    granted.until = now_nanoseconds() + get_i64(&in);
    heaps[granted.device].is_nearly_full = get_u8(&in);
    return 0;
}

// Ends an allocation's question.
static int ask_with_grant(int device, char **out_address) {
    granted = (struct grant){.device = device};
    PASS(ask_question(read_grant, out_address));
    note_no_work();
    return 0;
}

static int map_run(int device, const run *fresh) {
    const bool is_granted = granted.device == device && fresh->bytes <= granted.left &&
                            now_nanoseconds() < granted.until;
    text *out = (is_granted ? begin_message : begin_question)(FORWARD_MAP, device);
    PUT_EACH(uint64_t, out, (uintptr_t)fresh->start, fresh->bytes);
    put_u8(out, is_granted);
    if (!is_granted) return ask_with_grant(device, NULL);
    granted.left -= fresh->bytes;
    PASS(send_message(NULL, 0));
    note_no_work();
    return 0;
}

static int allocate_fixed(int device, bool is_on_host, size_t bytes, char **out) {
    text *request = begin_question(FORWARD_ALLOCATE, device);
    put_u64(request, bytes);
    put_u8(request, is_on_host);
    return ask_with_grant(device, out);
}

// ---- Allocating ----

// In the first gap that is large enough.
static int add_run(int device, run fresh, run **out) {
    heap *own = &heaps[device];
    size_t index = 0;
    for (fresh.start = own->start; index < own->count; index++) {
        if ((size_t)(own->runs[index].start - fresh.start) >= fresh.bytes) break;
        fresh.start = own->runs[index].start + own->runs[index].bytes;
    }
    if (fresh.bytes > own->bytes - (fresh.start - own->start) ||
        !table_reach(&own->runs, &own->capacity, sizeof fresh, own->count))
        return OUT_OF_MEMORY;
    PASS(map_run(device, &fresh));
    *out = &own->runs[index];
    memmove(*out + 1, *out, (own->count++ - index) * sizeof fresh);
    **out = fresh;
    return 0;
}

static size_t units_of(const heap *own, size_t bytes) {
    return divide_up((int64_t)bytes, (int64_t)own->granule / UNITS);
}

// NULL if the run has no room.
static char *take_units(run *shared, size_t units) {
    static const char unused[UNITS];
    char *found = shared->free_units < units ? NULL : memmem(shared->is_used, UNITS, unused, units);
    if (!found) return NULL;
    memset(found, true, units);
    shared->free_units -= units;
    return shared->start + (found - shared->is_used) * (shared->bytes / UNITS);
}

static int allocate_small(int device, size_t bytes, char **out) {
    heap *own = &heaps[device];
    const size_t units = units_of(own, bytes);
    for (size_t i = 0; i < own->count; i++)
        if ((*out = take_units(&own->runs[i], units))) return 0;
    run *shared;
    char *is_used = calloc(UNITS, 1);
    const int status = is_used ? add_run(device, (run){NULL, own->granule, is_used, UNITS}, &shared)
                               : OUT_OF_MEMORY;
    if (status)
        free(is_used);
    else
        *out = take_units(shared, units);
    return status;
}

static int allocate(int device, bool is_on_host, size_t bytes, char **out) {
    const heap *own = &heaps[device];
    PASS(open_heap(device));
    if (is_on_host || !own->granule) return allocate_fixed(device, is_on_host, bytes, out);
    if (bytes > own->bytes) return OUT_OF_MEMORY;
    if (bytes <= own->granule / 2) return allocate_small(device, bytes, out);
    run *large;
    PASS(add_run(device, (run){.bytes = round_up((int64_t)bytes, (int64_t)own->granule)}, &large));
    *out = large->start;
    return 0;
}

int heap_allocate(int device, bool is_on_host, size_t bytes, char **out) {
    pthread_mutex_lock(&lock);
    const int status = allocate(device, is_on_host, bytes, out);
    pthread_mutex_unlock(&lock);
    return status;
}

int heap_create_physical(void **out, size_t bytes, const void *properties, uint64_t flags) {
    pthread_mutex_lock(&lock);
    granted.left = 0;
    const int status =
        inner_create_physical(out, (int64_t)bytes, (void *)properties, (int64_t)flags);
    pthread_mutex_unlock(&lock);
    return status;
}

// ---- Freeing ----

// Gives the bytes of the run, if that has left it empty, and otherwise 0.
static size_t vacate(heap *own, run *around, range freed) {
    if (around->is_used) {
        const size_t units = units_of(own, freed.bytes);
        memset(around->is_used + units_of(own, freed.start - around->start), false, units);
        around->free_units += units;
        if (around->free_units < UNITS) return 0;
    }
    const size_t bytes = around->bytes;
    free(around->is_used);
    own->count--;
    memmove(around, around + 1, (own->runs + own->count - around) * sizeof *around);
    return bytes;
}

// Even if no granule comes free, the worker must wait for the GPU before the address is used again.
static int free_now(range freed) {
    heap *own = &heaps[freed.device];
    if ((uintptr_t)freed.start - (uintptr_t)own->start >= own->bytes) {
        const int kind = freed.kind == IMPORTED ? FORWARD_CLOSE_MEMORY : FORWARD_FREE;
        put_u64(begin_message(kind, freed.device), (uintptr_t)freed.start);
        return send_message(NULL, 0);
    }
    run *around = own->runs;
    while (around->start + around->bytes <= freed.start) around++;
    const uintptr_t start = (uintptr_t)around->start;
    const size_t emptied = vacate(own, around, freed);
    text *out = begin_message(FORWARD_UNMAP, freed.device);
    PUT_EACH(uint64_t, out, start, emptied);
    return send_message(NULL, 0);
}

static int keep_for_later(range freed) {
    if (!table_reach(&kept, &kept_capacity, sizeof freed, kept_count)) return OUT_OF_MEMORY;
    kept[kept_count++] = freed;
    return 0;
}

int heap_free(range freed) {
    pthread_mutex_lock(&lock);
    const int status = captures ? keep_for_later(freed) : free_now(freed);
    pthread_mutex_unlock(&lock);
    return status;
}

void heap_capture_begins(void) {
    pthread_mutex_lock(&lock);
    captures++;
    pthread_mutex_unlock(&lock);
}

// A worker that is lost meanwhile is reported by the next call.
void heap_capture_ends(void) {
    pthread_mutex_lock(&lock);
    captures--;
    while (!captures && kept_count) free_now(kept[--kept_count]);
    pthread_mutex_unlock(&lock);
}
