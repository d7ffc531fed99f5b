// Arrays on the heap that grow.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Makes `index` valid in an array of `*count` items of `size` bytes. `table` is the address of the
// pointer to it. New items are zero. False if memory ran out, and then nothing has changed.
bool table_reach(void *table, size_t *count, size_t size, size_t index);

// Adds a copy of `*item` to an array that starts as NULL with a count of 0. False as above.
#define TABLE_APPEND(items, count, item) table_append(&(items), &(count), sizeof *(items), item)
bool table_append(void *table, size_t *count, size_t size, const void *item);
