#include "forward/guest/pools.h"

#include "forward/guest/calls.h"
#include "forward/guest/devices.h"
#include "forward/guest/graphs.h"
#include "forward/guest/memory.h"
#include "forward/guest/refusals.h"
#include "forward/guest/streams.h"
#include "support/base/numbers.h"

#include <search.h>
#include <stdlib.h>

enum { SMALLEST_STEP = 512, SIZES_IN_AN_OCTAVE = 8 };

typedef struct pool_block {
    void *memory;
    size_t bytes, asked_bytes;
    struct pool *pool;
    uint64_t stream; // The serial of the one that it was freed in.
    struct pool_block *next;
} pool_block;

// Its blocks may outlive it, so it is never freed.
typedef struct pool {
    int device;
    bool is_destroyed;
    uint64_t values[POOL_USED_HIGH + 1]; // By attribute.
    pool_block *kept;                    // The latest first.
    struct pool *next;
} pool;

// It guards all of this, and is never held while sending.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pool *pools, *defaults[MOST_GPUS], *chosen[MOST_GPUS];
static void *blocks_in_use;
static atomic_bool has_pools;

static int by_address(const void *left, const void *right) {
    const uintptr_t a = *(const uintptr_t *)left, b = *(const uintptr_t *)right;
    return (a > b) - (a < b);
}

// `which` is a current figure, and its high-water mark follows it.
static void count(pool *own, int which, int64_t bytes) {
    own->values[which] += bytes;
    if (own->values[which] > own->values[which + 1]) own->values[which + 1] = own->values[which];
}

// ---- Pools ----

static pool *add_pool(int device) {
    pool *own = malloc(sizeof *own);
    if (!own) return NULL;
    *own = (pool){.device = device, .next = pools};
    for (int which = 1; which < POOL_THRESHOLD; which++) own->values[which] = true;
    pools = own;
    has_pools = true;
    return own;
}

static int enter_pool(const void *handle, pool **out) {
    PASS(guest_enter());
    pthread_mutex_lock(&lock);
    pool *own = pools;
    while (own && (own != handle || own->is_destroyed)) own = own->next;
    pthread_mutex_unlock(&lock);
    *out = own;
    return own ? 0 : INVALID_VALUE;
}

int pool_create(void **out, const void *properties) {
    const pool_properties *wanted = properties;
    if (!out || !wanted) return INVALID_VALUE;
    if (wanted->type != PINNED_ALLOCATION || wanted->handle_types ||
        wanted->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return REFUSE("a pool that is shared, or is not of a GPU's own memory");
    PASS(device_check(wanted->location.id));
    pthread_mutex_lock(&lock);
    *out = add_pool(wanted->location.id);
    pthread_mutex_unlock(&lock);
    return *out ? 0 : OUT_OF_MEMORY;
}

int pool_of_device(void **out, int device, bool wants_default) {
    PASS(device_check(device));
    if (!out) return INVALID_VALUE;
    pthread_mutex_lock(&lock);
    if (!defaults[device]) defaults[device] = add_pool(device);
    const bool has_chosen = chosen[device] && !chosen[device]->is_destroyed;
    *out = has_chosen && !wants_default ? chosen[device] : defaults[device];
    pthread_mutex_unlock(&lock);
    return *out ? 0 : OUT_OF_MEMORY;
}

int pool_choose(int device, void *handle) {
    pool *own;
    PASS(enter_pool(handle, &own));
    if (own->device != device) return INVALID_VALUE;
    pthread_mutex_lock(&lock);
    chosen[device] = own;
    pthread_mutex_unlock(&lock);
    return 0;
}

int pool_destroy(void *handle) {
    pool *own;
    PASS(enter_pool(handle, &own));
    if (own == defaults[own->device]) return INVALID_VALUE;
    PASS(pool_set(own, POOL_THRESHOLD, &(uint64_t){0}));
    PASS(pool_trim(own, 0));
    pthread_mutex_lock(&lock);
    own->is_destroyed = true;
    pthread_mutex_unlock(&lock);
    return 0;
}

static size_t size_of_attribute(int which) {
    return which < POOL_THRESHOLD ? sizeof(int) : sizeof(uint64_t);
}

int pool_get(void *handle, int which, void *out) {
    pool *own;
    PASS(enter_pool(handle, &own));
    if (which < 1 || which > POOL_USED_HIGH || !out) return INVALID_VALUE;
    pthread_mutex_lock(&lock);
    memcpy(out, &own->values[which], size_of_attribute(which));
    pthread_mutex_unlock(&lock);
    return 0;
}

int pool_set(void *handle, int which, const void *value) {
    pool *own;
    PASS(enter_pool(handle, &own));
    const bool is_mark = which == POOL_RESERVED_HIGH || which == POOL_USED_HIGH;
    if (!value || which < 1 || (which > POOL_THRESHOLD && !is_mark)) return INVALID_VALUE;
    pthread_mutex_lock(&lock);
    memcpy(&own->values[which], value, size_of_attribute(which));
    if (is_mark) own->values[which] = own->values[which - 1];
    pthread_mutex_unlock(&lock);
    return 0;
}

// Another GPU then reaches all of this one's memory, of which the pool's is a part.
int pool_allow(void *handle, const void *accesses, size_t count) {
    pool *own;
    PASS(enter_pool(handle, &own));
    if (count && !accesses) return INVALID_VALUE;
    for (const memory_access *each = accesses; count > 0; each++, count--) {
        PASS(device_check(each->location.id));
        if (!each->flags || each->location.id == own->device) continue;
        const int status =
            ON_DEVICE(each->location.id, inner_cudaDeviceEnablePeerAccess(own->device, 0));
        if (status != PEER_ALREADY_ENABLED) PASS(status);
    }
    return 0;
}

// ---- Blocks ----

static pool_block *take_one_over(pool *own, size_t kept_bytes) {
    pthread_mutex_lock(&lock);
    pool_block *block = own->values[POOL_RESERVED] > kept_bytes ? own->kept : NULL;
    if (block) own->kept = block->next;
    if (block) count(own, POOL_RESERVED, -(int64_t)block->bytes);
    pthread_mutex_unlock(&lock);
    return block;
}

// The worker frees only when the GPU is idle, which is later than any stream could ask.
static int trim(pool *own, size_t kept_bytes, bool *out_has_freed) {
    int status = 0;
    for (pool_block *block; !status && (block = take_one_over(own, kept_bytes)); free(block)) {
        status = worker_free(block->memory);
        *out_has_freed = true;
    }
    return status;
}

int pool_trim(void *handle, size_t kept_bytes) {
    pool *own;
    PASS(enter_pool(handle, &own));
    return trim(own, kept_bytes, &(bool){false});
}

bool pools_release(int device) {
    bool has_freed = false;
    pthread_mutex_lock(&lock);
    pool *first = pools;
    pthread_mutex_unlock(&lock);
    for (pool *each = first; each; each = each->next)
        if (each->device == device) trim(each, 0, &has_freed);
    return has_freed;
}

static int enter_uncaptured(void *handle, object **out_stream) {
    PASS(enter_stream(handle, out_stream));
    return capture_of(*out_stream) ? REFUSE("allocating or freeing memory within a graph") : 0;
}

static uint64_t serial_of(const object *stream) {
    return stream ? stream->stream.serial : (uint64_t)(-1 - device_of(NULL));
}

static size_t size_class_of(size_t bytes) {
    const int64_t step =
        max_i64(power_of_two_above((int64_t)bytes) / 2 / SIZES_IN_AN_OCTAVE, SMALLEST_STEP);
    return divide_up((int64_t)bytes, step) * step;
}

static pool_block *take_kept(pool *own, size_t bytes, uint64_t stream) {
    pthread_mutex_lock(&lock);
    pool_block **link = &own->kept;
    while (*link && ((*link)->bytes != bytes || (*link)->stream != stream)) link = &(*link)->next;
    pool_block *block = *link;
    if (block) *link = block->next;
    if (block) count(own, POOL_RESERVED, -(int64_t)bytes); // It is counted again once in use.
    pthread_mutex_unlock(&lock);
    return block;
}

static int make_block(pool *own, size_t bytes, pool_block **out) {
    void *memory;
    PASS(ON_DEVICE(own->device, memory_allocate(&memory, bytes)));
    if ((*out = malloc(sizeof **out))) **out = (pool_block){memory, bytes, .pool = own};
    if (!*out) worker_free(memory);
    return *out ? 0 : OUT_OF_MEMORY;
}

int pool_allocate(void **out, size_t bytes, void *handle, void *stream) {
    object *where;
    pool *own;
    PASS(enter_uncaptured(stream, &where));
    if (!handle) PASS(pool_of_device(&handle, device_of(where), false));
    PASS(enter_pool(handle, &own));
    if (!out) return INVALID_VALUE;
    *out = NULL;
    if (!bytes || bytes >> 60) return bytes ? OUT_OF_MEMORY : 0;
    const size_t size = size_class_of(bytes);
    pool_block *block = take_kept(own, size, serial_of(where));
    if (!block) PASS(make_block(own, size, &block));
    block->asked_bytes = bytes;
    *out = block->memory;
    pthread_mutex_lock(&lock);
    const bool is_known = tsearch(block, &blocks_in_use, by_address);
    if (is_known) count(own, POOL_RESERVED, (int64_t)size);
    if (is_known) count(own, POOL_USED, (int64_t)bytes);
    pthread_mutex_unlock(&lock);
    if (!is_known) free(block); // It is then an ordinary allocation.
    return 0;
}

// With the lock held.
static pool_block *end_use(const void *memory) {
    pool_block **found = tfind(&memory, &blocks_in_use, by_address), *block = found ? *found : NULL;
    if (!block) return NULL;
    tdelete(block, &blocks_in_use, by_address);
    count(block->pool, POOL_USED, -(int64_t)block->asked_bytes);
    return block;
}

void pools_forget(const void *memory) {
    if (!has_pools) return;
    pthread_mutex_lock(&lock);
    pool_block *block = end_use(memory);
    if (block) count(block->pool, POOL_RESERVED, -(int64_t)block->bytes);
    pthread_mutex_unlock(&lock);
    free(block);
}

int pool_free(void *memory, void *stream) {
    object *where;
    PASS(enter_uncaptured(stream, &where));
    if (!memory) return 0;
    const uint64_t serial = serial_of(where);
    pthread_mutex_lock(&lock);
    pool_block *block = end_use(memory);
    pool *own = block ? block->pool : NULL;
    const uint64_t threshold = own ? own->values[POOL_THRESHOLD] : 0;
    if (block) {
        block->stream = serial;
        block->next = own->kept;
        own->kept = block;
    }
    pthread_mutex_unlock(&lock);
    return own ? trim(own, threshold, &(bool){false}) : worker_free(memory);
}
