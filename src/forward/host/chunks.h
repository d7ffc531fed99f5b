// The pinned memory that copies pass through.
#pragma once

#include <stddef.h>

// For one piece of a copy.
typedef struct chunk {
    char *memory;
    int size_class;
    struct chunk *next;
} chunk;

// It needs a current context, and waits if too much is in flight. NULL if there is no memory.
chunk *chunk_take(size_t bytes);
void chunk_give_back(chunk *used);
