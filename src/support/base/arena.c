#include "support/base/arena.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_BLOCK_BYTES = 2048, LARGEST_BLOCK_BYTES = 256 * 1024, FIRST_CAPACITY = 4 };

struct arena_block {
    struct arena_block *older;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

void arena_release(arena *memory) {
    while (memory->blocks) {
        struct arena_block *older = memory->blocks->older;
        free(memory->blocks);
        memory->blocks = older;
    }
}

void arena_recycle(arena *memory, size_t most_bytes) {
    size_t bytes = 0;
    for (const struct arena_block *block = memory->blocks; block; block = block->older)
        bytes += block->capacity;
    if (bytes == 0 || memory->blocks->older || bytes > most_bytes) {
        arena_release(memory);
        if (bytes > most_bytes || !(memory->blocks = malloc(sizeof *memory->blocks + bytes)))
            return;
    }
    *memory->blocks = (struct arena_block){.capacity = bytes};
}

wick_status arena_try(arena *memory, void (*work)(void *context), void *context) {
    jmp_buf landing;
    jmp_buf *const outer = memory->landing;
    memory->landing = &landing;
    if (setjmp(landing) == 0) {
        work(context);
        memory->raised = WICK_OK;
    }
    memory->landing = outer;
    return memory->raised;
}

void arena_unwind(arena *memory, wick_status status) {
    memory->raised = status;
    longjmp(*memory->landing, 1);
}

void arena_raise(arena *memory, wick_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status_set_message_v(format, arguments);
    va_end(arguments);
    arena_unwind(memory, status);
}

void arena_check(arena *memory, wick_status status) {
    if (status != WICK_OK) arena_unwind(memory, status);
}

static struct arena_block *add_block(arena *memory, size_t at_least) {
    size_t capacity = memory->blocks ? 2 * memory->blocks->capacity : FIRST_BLOCK_BYTES;
    if (capacity > LARGEST_BLOCK_BYTES) capacity = LARGEST_BLOCK_BYTES;
    if (capacity < at_least) capacity = at_least;
    struct arena_block *block = malloc(sizeof *block + capacity);
    if (!block) arena_unwind(memory, FAIL_NO_MEMORY());
    *block = (struct arena_block){.older = memory->blocks, .capacity = capacity};
    memory->blocks = block;
    return block;
}

void *arena_alloc_unfilled(arena *memory, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4)
        arena_unwind(memory, FAIL_NO_MEMORY());
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    struct arena_block *block = memory->blocks;
    if (!block || block->capacity - block->used < bytes) block = add_block(memory, bytes);
    void *start = block->bytes + block->used;
    block->used += bytes;
    return start;
}

void *arena_alloc(arena *memory, size_t count, size_t size) {
    void *start = arena_alloc_unfilled(memory, count, size);
    return memset(start, 0, count * size);
}

void *arena_copy(arena *memory, const void *from, size_t count, size_t size) {
    void *to = arena_alloc_unfilled(memory, count, size);
    return count ? memcpy(to, from, count * size) : to;
}

char *arena_string(arena *memory, const char *text, size_t length) {
    char *copy = arena_alloc(memory, length + 1, 1);
    return length ? memcpy(copy, text, length) : copy;
}

char *arena_print(arena *memory, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *printed = arena_alloc(memory, size, 1);
    va_start(arguments, format);
    vsnprintf(printed, size, format, arguments);
    va_end(arguments);
    return printed;
}

// The capacity is not stored: it is the count rounded up to a power of two.
void *arena_grow(arena *memory, void *items, size_t count, size_t size) {
    if (count == 0) return arena_alloc(memory, FIRST_CAPACITY, size);
    if (count < FIRST_CAPACITY || (count & (count - 1)) != 0) return items;
    return memcpy(arena_alloc(memory, 2 * count, size), items, count * size);
}
