#include "compiler/formats/names.h"

#include "support/base/numbers.h"

enum { FIRST_CAPACITY = 32 };

struct name_entry {
    const char *name;
    int32_t number;
};

static struct name_entry *slot_of(const name_table *table, const char *name) {
    // Names often differ only in their last bytes. The second round spreads those to the low bits.
    for (size_t at = hash_word(hash_bytes(0, name, strlen(name)), 0);; at++) {
        struct name_entry *entry = &table->entries[at & (table->capacity - 1)];
        if (!entry->name || strcmp(entry->name, name) == 0) return entry;
    }
}

int32_t names_find(const name_table *table, const char *name) {
    const struct name_entry *entry = table->count ? slot_of(table, name) : NULL;
    return entry && entry->name ? entry->number : -1;
}

static void grow(arena *memory, name_table *table) {
    const name_table old = *table;
    table->capacity = old.capacity ? 2 * old.capacity : FIRST_CAPACITY;
    table->entries = ARENA_NEW(memory, struct name_entry, table->capacity);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.entries[i].name) *slot_of(table, old.entries[i].name) = old.entries[i];
}

void names_set(arena *memory, name_table *table, const char *name, int32_t number) {
    if (2 * table->count >= table->capacity) grow(memory, table);
    struct name_entry *entry = slot_of(table, name);
    table->count += !entry->name;
    *entry = (struct name_entry){name, number};
}
