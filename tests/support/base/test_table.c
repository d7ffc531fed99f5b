#include "support/base/table.h"
#include "testing.h"

#include <stdlib.h>

// The capacity is worked out from the count, so a count that has gone down must not mislead it.
static void appending_keeps_earlier_items_even_after_some_are_dropped(void **state) {
    (void)state;
    size_t *items = NULL, count = 0;
    for (size_t dropped = 0; dropped < 40; dropped++) {
        for (size_t next = count; next < 3 * dropped + 1; next++)
            assert_true(TABLE_APPEND(items, count, &next));
        assert_int_equal(count, 3 * dropped + 1);
        for (size_t i = 0; i < count; i++) assert_int_equal(items[i], i);
        count -= dropped;
    }
    free(items);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(appending_keeps_earlier_items_even_after_some_are_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
