#include "support/base/digest.h"
#include "testing.h"

// xxHash's published value for no bytes.
static void it_is_xxh3(void **state) {
    (void)state;
    const digest empty = digest_of("", 0);
    assert_int_equal(empty.high, 0x99aa06d3014798d8U);
    assert_int_equal(empty.low, 0x6001c324468d497fU);
}

static void lengths_and_order_count(void **state) {
    (void)state;
    const digest start = {0}, a = digest_after(start, "a", 1), b = digest_after(start, "b", 1);
    assert_true(same_digest(a, digest_after(start, "a", 1)));
    assert_false(same_digest(a, digest_after(start, "a\0", 2)));
    assert_false(same_digest(digest_after(a, "b", 1), digest_after(b, "a", 1)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_xxh3),
        cmocka_unit_test(lengths_and_order_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
