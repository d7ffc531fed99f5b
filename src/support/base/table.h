// Arrays that are indexed by a number that someone else picks.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Makes `index` valid in an array of `*count` items of `size` bytes. `table` is the address of the
// pointer to it. New items are zero. False if memory ran out, and then nothing has changed.
bool table_reach(void *table, size_t *count, size_t size, size_t index);
