#include "forward/guest/activity_buffers.h"

#include "forward/calls.h"

#include <pthread.h>
#include <stdatomic.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static buffer_lender *lender;
static buffer_taker *taker;
static struct lent_buffer {
    uint8_t *bytes;
    size_t size, used, records, most_records;
} current;
static atomic_size_t dropped;

static size_t size_of_record(const void *record) {
    uint32_t kind;
    memcpy(&kind, record, sizeof kind);
    if (kind == ACTIVITY_EXTERNAL) return sizeof(external_record);
    return correlation_place(kind) ? MOST_RECORD_BYTES : sizeof(call_record);
}

int buffers_register(buffer_lender *lend, buffer_taker *take) {
    if (!lend || !take) return libraries[LIBRARY_CUPTI].invalid;
    pthread_mutex_lock(&lock);
    lender = lend;
    taker = take;
    pthread_mutex_unlock(&lock);
    return 0;
}

static bool has_room(size_t size) {
    return current.bytes && size <= current.size - current.used &&
           (!current.most_records || current.records < current.most_records);
}

// With the lock held.
static void give_back(void) {
    if (current.bytes) taker(NULL, 0, current.bytes, current.size, current.used);
    current = (struct lent_buffer){0};
}

void buffers_add(const void *record) {
    const size_t size = size_of_record(record);
    pthread_mutex_lock(&lock);
    if (!has_room(size) && lender) {
        give_back();
        lender(&current.bytes, &current.size, &current.most_records);
    }
    if (has_room(size)) {
        memcpy(current.bytes + current.used, record, size);
        current.used += size;
        current.records++;
    } else {
        dropped++;
    }
    pthread_mutex_unlock(&lock);
}

void buffers_flush(void) {
    pthread_mutex_lock(&lock);
    give_back();
    pthread_mutex_unlock(&lock);
}

void buffers_count_dropped(size_t count) {
    dropped += count;
}

int buffers_dropped(size_t *out) {
    if (!out) return libraries[LIBRARY_CUPTI].invalid;
    *out = atomic_exchange(&dropped, 0);
    return 0;
}

int buffer_next(uint8_t *buffer, size_t used, uint8_t **record) {
    if (!buffer || !record) return libraries[LIBRARY_CUPTI].invalid;
    uint8_t *next = *record ? *record + size_of_record(*record) : buffer;
    if (next >= buffer + used) return ACTIVITY_AT_END;
    *record = next;
    return 0;
}
