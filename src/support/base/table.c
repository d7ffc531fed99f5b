#include "support/base/table.h"

#include "support/base/numbers.h"

#include <stdlib.h>

bool table_reach(void *table, size_t *count, size_t size, size_t index) {
    if (index < *count) return true;
    const size_t grown_count = power_of_two_above((int64_t)index + 1);
    char *items;
    memcpy(&items, table, sizeof items);
    if (!(items = realloc(items, grown_count * size))) return false;
    memset(items + *count * size, 0, (grown_count - *count) * size);
    memcpy(table, &items, sizeof items);
    *count = grown_count;
    return true;
}

// The capacity is not stored: it is at least the count rounded up to a power of two.
bool table_append(void *table, size_t *count, size_t size, const void *item) {
    char *items;
    memcpy(&items, table, sizeof items);
    if ((*count & (*count - 1)) == 0) items = realloc(items, (*count ? 2 * *count : 1) * size);
    if (!items) return false;
    memcpy(table, &items, sizeof items);
    memcpy(items + *count * size, item, size);
    ++*count;
    return true;
}
