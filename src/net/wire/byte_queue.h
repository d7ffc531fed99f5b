// A stretch of a stream of bytes, which grows at its end and is dropped from its start.
//
// It is a list of blocks, and the one that was freed last is used first. So it touches only as much
// memory as it holds, where a ring would sweep its whole capacity through the cache.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct queue_block queue_block;

// A zeroed one is empty and ready.
typedef struct byte_queue {
    uint64_t start, end; // Positions in the stream.
    uint64_t origin;     // The position of the first block's first byte.
    uint64_t limit;      // The position just past the last block.
    queue_block *first, *last, *spare;
} byte_queue;

// Room for at least one byte at the end, or NULL if memory has run out. The caller adds what it
// has written there to `end`.
char *byte_queue_room(byte_queue *queue, size_t *out_size);
// The bytes from `position`, which is before the end, as far as they lie together.
char *byte_queue_view(const byte_queue *queue, uint64_t position, size_t *out_size);
void byte_queue_drop(byte_queue *queue, uint64_t new_start);
void byte_queue_release(byte_queue *queue);
