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
