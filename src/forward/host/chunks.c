#include "forward/host/chunks.h"

#include "net/wire/channel.h"
#include "support/base/processors.h"
#include "support/base/threads.h"
#include "support/nvidia/driver.h"

#include <pthread.h>
#include <stdlib.h>

enum { SIZE_CLASSES = 3, CHUNKS_A_SLAB = 16, MOST_STAGED_BYTES = 1 << 30 };

static const size_t class_bytes[SIZE_CLASSES] = {4 << 10, 64 << 10, FRAME_MAX_BULK};

// It guards `spare`. Only one thread takes chunks.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_spare = PTHREAD_COND_INITIALIZER;
static chunk *spare[SIZE_CLASSES];
static bool has_slab[SIZE_CLASSES];
static size_t staged_bytes;

static void add_slab(int size_class) {
    const size_t bytes = class_bytes[size_class];
    chunk *fresh = calloc(CHUNKS_A_SLAB, sizeof *fresh);
    const unsigned flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
    void *memory;
    if (!fresh || cuda_MemHostAlloc(&memory, CHUNKS_A_SLAB * (bytes + CACHE_LINE), flags)) {
        free(fresh);
        return;
    }
    has_slab[size_class] = true;
    staged_bytes += CHUNKS_A_SLAB * bytes;
    for (int i = 0; i < CHUNKS_A_SLAB; i++) {
        void *fills = (char *)memory + CHUNKS_A_SLAB * bytes + (size_t)i * CACHE_LINE;
        fresh[i] = (chunk){(char *)memory + i * bytes, size_class, .fills = fills};
        *fresh[i].fills = 0;
        chunk_give_back(&fresh[i]);
    }
}

void chunk_await_filling(const chunk *own) {
    for (uint32_t seen; (seen = *own->fills) != own->fills_due;)
        sleep_while_equal(own->fills, seen);
}

static chunk *take_spare(int size_class, bool waits) {
    pthread_mutex_lock(&lock);
    while (!spare[size_class] && waits) pthread_cond_wait(&has_spare, &lock);
    chunk *taken = spare[size_class];
    if (taken) spare[size_class] = taken->next;
    pthread_mutex_unlock(&lock);
    if (taken) chunk_await_filling(taken); // The chunk of a copy that failed comes back early.
    return taken;
}

chunk *chunk_take(size_t bytes) {
    int size_class = 0;
    while (size_class < SIZE_CLASSES - 1 && class_bytes[size_class] < bytes) size_class++;
    chunk *taken = take_spare(size_class, false);
    if (taken) return taken;
    if (staged_bytes < MOST_STAGED_BYTES || !has_slab[size_class]) add_slab(size_class);
    return take_spare(size_class, has_slab[size_class]);
}

void chunk_give_back(chunk *used) {
    pthread_mutex_lock(&lock);
    used->next = spare[used->size_class];
    spare[used->size_class] = used;
    pthread_cond_signal(&has_spare);
    pthread_mutex_unlock(&lock);
}
