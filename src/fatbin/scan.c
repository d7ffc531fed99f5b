#include "fatbin/scan.h"

#include "support/base/numbers.h"
#include "support/base/pool.h"
#include "support/base/status.h"

#include <pthread.h>
#include <stdlib.h>

// A batch is read in parallel, and then handed over. These bound its entries and their bytes.
enum { BATCH_ENTRIES = 2048, MOST_BUFFERS = 256 };
#define BATCH_BYTES ((uint64_t)512 << 20)
// For all the threads' buffers together. An entry that is larger has the memory to itself.
#define BUFFER_BYTES ((uint64_t)160 << 20)

// Buffers are used again, since new memory costs more in page faults than unpacking into it does.
typedef struct buffers {
    pthread_mutex_t lock;
    pthread_cond_t returned;
    struct buffer {
        void *data;
        uint64_t size;
    } idle[MOST_BUFFERS];
    size_t idle_count;
    uint64_t allocated;
} buffers;

static void drop_one(buffers *all) {
    const struct buffer dropped = all->idle[--all->idle_count];
    all->allocated -= dropped.size;
    free(dropped.data);
}

static struct buffer *smallest_idle(buffers *all, uint64_t size) {
    struct buffer *best = NULL;
    for (struct buffer *each = all->idle; each < all->idle + all->idle_count; each++)
        if (each->size >= size && (!best || each->size < best->size)) best = each;
    return best;
}

static struct buffer take(buffers *all, uint64_t size) {
    struct buffer taken = {NULL, round_up((int64_t)size + 1, 1 << 20)}, *idle;
    pthread_mutex_lock(&all->lock);
    while (!(idle = smallest_idle(all, size)) && all->allocated > 0 &&
           all->allocated + taken.size > BUFFER_BYTES) {
        if (all->idle_count > 0)
            drop_one(all);
        else
            pthread_cond_wait(&all->returned, &all->lock);
    }
    if (idle) {
        taken = *idle;
        *idle = all->idle[--all->idle_count];
    } else if ((taken.data = malloc(taken.size))) {
        all->allocated += taken.size;
    }
    pthread_mutex_unlock(&all->lock);
    return taken;
}

static void give_back(buffers *all, struct buffer used) {
    if (!used.data) return;
    pthread_mutex_lock(&all->lock);
    all->idle[all->idle_count++] = used; // Each has a megabyte at least, so there is room.
    pthread_cond_broadcast(&all->returned);
    pthread_mutex_unlock(&all->lock);
}

typedef struct batch {
    buffers buffers;
    const wick_entry *const *entries;
    int gpu;
    struct finding {
        wick_kernels *kernels;
        char *fault;
    } findings[BATCH_ENTRIES];
} batch;

static void read_one(void *context, size_t index) {
    batch *all = context;
    const wick_entry *entry = all->entries[index];
    struct finding *found = &all->findings[index];
    *found = (struct finding){0};
    struct buffer unpacked = {0};
    wick_status status = WICK_OK;
    if (wick_entry_is_readable(entry) && entry->packing != WICK_PACKING_NONE) {
        unpacked = take(&all->buffers, entry->size);
        status = unpacked.data ? wick_entry_unpack(entry, unpacked.data) : FAIL_NO_MEMORY();
    }
    if (status == WICK_OK)
        status = wick_entry_kernels(entry, unpacked.data, all->gpu, &found->kernels);
    if (status != WICK_OK) found->fault = strdup(wick_error_message());
    give_back(&all->buffers, unpacked);
}

wick_status scan_entries(const wick_entry *const *entries, size_t entry_count, int gpu,
                         fault_reporter faults, visit_entry *visit, void *context) {
    batch all = {.buffers = {PTHREAD_MUTEX_INITIALIZER, .returned = PTHREAD_COND_INITIALIZER},
                 .gpu = gpu};
    wick_status status = WICK_OK;
    for (size_t first = 0, count; first < entry_count && status == WICK_OK; first += count) {
        all.entries = entries + first;
        uint64_t bytes = 0;
        for (count = 0; first + count < entry_count && count < BATCH_ENTRIES && bytes < BATCH_BYTES;
             count++)
            bytes += all.entries[count]->size;
        pool_run(read_one, &all, count);
        for (size_t i = 0; i < count; i++) {
            const struct finding found = all.findings[i];
            if (!found.kernels)
                faults.report(faults.context, found.fault ? found.fault : "out of memory");
            if (status == WICK_OK) status = visit(context, all.entries[i], found.kernels);
            wick_kernels_destroy(found.kernels);
            free(found.fault);
        }
    }
    while (all.buffers.idle_count > 0) drop_one(&all.buffers);
    return status;
}
