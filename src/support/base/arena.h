// Memory that is freed in bulk, and a way to abandon the work that was filling it.
//
// Parsers and compiler passes own nothing but arena memory. So they run under arena_try, and report
// a fault from any depth with arena_raise, in place of a check after every call.
#pragma once

#include "support/base/status.h"

#include <setjmp.h>

// A zeroed arena is empty and ready.
typedef struct arena {
    struct arena_block *blocks;
    jmp_buf *landing;
    wick_status raised;
} arena;

void arena_release(arena *memory);
// Empties it, but keeps up to `most_bytes` in one block, for work that will soon need as much
// again.
void arena_recycle(arena *memory, size_t most_bytes);

// Runs `work`. Returns WICK_OK, or the status that it raised on this arena.
wick_status arena_try(arena *memory, void (*work)(void *context), void *context);
_Noreturn void arena_raise(arena *memory, wick_status status, const char *format, ...)
    PRINTF_LIKE(3);
// These raise `status` with the current message. The second does nothing for WICK_OK.
_Noreturn void arena_unwind(arena *memory, wick_status status);
void arena_check(arena *memory, wick_status status);

// These are only for use under arena_try: they raise WICK_NO_MEMORY. New memory is zeroed.
void *arena_alloc(arena *memory, size_t count, size_t size) __attribute__((returns_nonnull));
// For large arrays that are about to be filled, which zeroing would take through the cache twice.
void *arena_alloc_unfilled(arena *memory, size_t count, size_t size)
    __attribute__((returns_nonnull));
void *arena_copy(arena *memory, const void *from, size_t count, size_t size)
    __attribute__((returns_nonnull));
char *arena_string(arena *memory, const char *text, size_t length) __attribute__((returns_nonnull));
char *arena_print(arena *memory, const char *format, ...) PRINTF_LIKE(2)
    __attribute__((returns_nonnull));
void *arena_grow(arena *memory, void *items, size_t count, size_t size)
    __attribute__((returns_nonnull));

#define ARENA_NEW(memory, type, count) ((type *)arena_alloc(memory, count, sizeof(type)))
#define ARENA_UNFILLED(memory, type, count)                                                        \
    ((type *)arena_alloc_unfilled(memory, count, sizeof(type)))

// Appends to an array that starts as NULL with a count of 0, and gives the new item's address.
// Earlier addresses go stale.
#define ARENA_PUSH(memory, items, count)                                                           \
    ((items) = arena_grow(memory, items, count, sizeof *(items)), &(items)[(count)++])
