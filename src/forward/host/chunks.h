// The pinned memory that copies pass through.
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

// For one piece of a copy.
typedef struct chunk {
    char *memory;
    int size_class;
    struct chunk *next;
    // How often a detached upload has filled it, in memory that the GPU can read, and how often one
    // has been told to.
    _Atomic uint32_t *fills;
    uint32_t fills_due;
} chunk;

// It needs a current context, and waits if too much is in flight. NULL if there is no memory.
chunk *chunk_take(size_t bytes);
void chunk_give_back(chunk *used);
void chunk_await_filling(const chunk *own);
