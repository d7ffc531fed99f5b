// The work of one of a stripe's threads: the runs of bytes that it is to move, in order.
#pragma once

#include "net/wire/tally.h"

typedef struct share {
    char *bytes; // NULL for those that a receiver is to drop.
    size_t size;
    bool is_detached;        // For a sender.
    _Atomic uint32_t *fills; // For a receiver: NULL, or a count to raise once they have come.
} share;

typedef struct queued_share queued_share;

typedef struct share_queue {
    pthread_mutex_t lock;
    queued_share *first, *last;
    // Counts of shares, which wrap.
    _Atomic uint32_t given;
    tally finished;
} share_queue;

static inline bool is_before(uint32_t count, uint32_t other) {
    return (int32_t)(count - other) < 0;
}

void share_queue_init(share_queue *queue);
void share_queue_release(share_queue *queue);

// False if memory has run out.
bool share_give(share_queue *queue, share work);
// False if there is none. Each that is taken must be finished before the next.
bool share_take(share_queue *queue, share *out);
void share_finish(share_queue *queue, const share *work);
