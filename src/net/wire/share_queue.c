#include "net/wire/share_queue.h"

#include <stdlib.h>

struct queued_share {
    share work;
    queued_share *next;
};

void share_queue_init(share_queue *queue) {
    *queue = (share_queue){0};
    pthread_mutex_init(&queue->lock, NULL);
}

void share_queue_release(share_queue *queue) {
    for (share work; share_take(queue, &work);) continue;
    pthread_mutex_destroy(&queue->lock);
}

// Runs that are to be dropped are joined, so a peer cannot make the queue grow with headers alone.
static bool append(share_queue *queue, share work) {
    if (queue->first && !queue->last->work.bytes && !work.bytes) {
        queue->last->work.size += work.size;
        return true;
    }
    queued_share *fresh = malloc(sizeof *fresh);
    if (!fresh) return false;
    *fresh = (queued_share){work, NULL};
    *(queue->first ? &queue->last->next : &queue->first) = fresh;
    queue->last = fresh;
    queue->given++;
    return true;
}

bool share_give(share_queue *queue, share work) {
    pthread_mutex_lock(&queue->lock);
    const bool is_queued = append(queue, work);
    pthread_mutex_unlock(&queue->lock);
    return is_queued;
}

bool share_take(share_queue *queue, share *out) {
    pthread_mutex_lock(&queue->lock);
    queued_share *taken = queue->first;
    if (taken) queue->first = taken->next;
    pthread_mutex_unlock(&queue->lock);
    if (!taken) return false;
    *out = taken->work;
    free(taken);
    return true;
}

void share_finish(share_queue *queue, const share *work) {
    if (work->fills) {
        (*work->fills)++;
        wake_sleepers(work->fills, INT32_MAX);
    }
    tally_raise(&queue->finished);
}
