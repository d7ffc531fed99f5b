// A hash table from names to numbers that are not negative, in arena memory.
#pragma once

#include "support/base/arena.h"

// A zeroed table is empty and ready.
typedef struct name_table {
    struct name_entry *entries;
    size_t count, capacity;
} name_table;

int32_t names_find(const name_table *table, const char *name); // -1 if it is absent.
// The table borrows `name`.
void names_set(arena *memory, name_table *table, const char *name, int32_t number);
