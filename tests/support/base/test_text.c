#include "support/base/text.h"
#include "testing.h"

#include <string.h>

static void pieces_are_joined(void **state) {
    (void)state;
    text out = {0};
    text_append(&out, NULL, 0);
    assert_string_equal(out.data, "");
    text_append(&out, "abc", 2);
    text_print(&out, "-%d-%s", 42, "z");
    assert_ok(text_status(&out));
    assert_string_equal(out.data, "ab-42-z");
    text_release(&out);
    assert_null(out.data);
}

static void prints_of_every_length_are_whole(void **state) {
    (void)state;
    text out = {0};
    for (int width = 1; width < 600; width++) {
        const size_t start = out.length;
        text_print(&out, "%*s", width, "x");
        assert_int_equal(out.length, start + width);
        assert_int_equal(strspn(out.data + start, " "), width - 1);
        assert_string_equal(out.data + out.length - 1, "x");
    }
    text_release(&out);
}

static void running_out_of_memory_sticks(void **state) {
    (void)state;
    text out = {0};
    text_print(&out, "kept");
    text_append(&out, "", SIZE_MAX / 2);
    text_print(&out, "dropped");
    assert_fails(text_status(&out), WICK_NO_MEMORY, "out of memory");
    assert_string_equal(out.data, "kept");
    text_release(&out);
    assert_ok(text_status(&out));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_are_joined),
        cmocka_unit_test(prints_of_every_length_are_whole),
        cmocka_unit_test(running_out_of_memory_sticks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
