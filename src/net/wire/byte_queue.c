#include "net/wire/byte_queue.h"

#include <stdbool.h>
#include <stdlib.h>

// A piece of bulk data fits, with what TLS adds to it.
enum { BLOCK_BYTES = 272 << 10 };

struct queue_block {
    queue_block *next;
    char bytes[BLOCK_BYTES];
};

char *byte_queue_room(byte_queue *queue, size_t *out_size) {
    if (queue->end == queue->limit) {
        queue_block *fresh = queue->spare ? queue->spare : malloc(sizeof *fresh);
        if (!fresh) return NULL;
        if (queue->spare) queue->spare = fresh->next;
        fresh->next = NULL;
        *(queue->first ? &queue->last->next : &queue->first) = fresh;
        queue->last = fresh;
        queue->limit += BLOCK_BYTES;
    }
    *out_size = queue->limit - queue->end;
    return queue->last->bytes + BLOCK_BYTES - *out_size;
}

char *byte_queue_view(const byte_queue *queue, uint64_t position, size_t *out_size) {
    queue_block *block = queue->first;
    uint64_t offset = position - queue->origin;
    for (; offset >= BLOCK_BYTES; offset -= BLOCK_BYTES) block = block->next;
    const uint64_t held = queue->end - position;
    *out_size = held < BLOCK_BYTES - offset ? held : BLOCK_BYTES - offset;
    return block->bytes + offset;
}

void byte_queue_drop(byte_queue *queue, uint64_t new_start) {
    queue->start = new_start;
    const bool is_empty = queue->start == queue->end;
    while (queue->first && (is_empty || queue->start - queue->origin >= BLOCK_BYTES)) {
        queue_block *freed = queue->first;
        queue->first = freed->next;
        freed->next = queue->spare;
        queue->spare = freed;
        queue->origin += BLOCK_BYTES;
    }
    if (is_empty) queue->origin = queue->limit = queue->end;
}

void byte_queue_release(byte_queue *queue) {
    byte_queue_drop(queue, queue->end);
    while (queue->spare) {
        queue_block *freed = queue->spare;
        queue->spare = freed->next;
        free(freed);
    }
}
