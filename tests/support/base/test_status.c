#include "support/base/status.h"
#include "testing.h"

#include <pthread.h>
#include <string.h>

static wick_status check_size(int size) {
    return size < 0 ? FAIL(WICK_INVALID, "the size is %d", size) : WICK_OK;
}

static wick_status check_sizes(int first, int second) {
    TRY(check_size(first));
    TRY_IN(check_size(second), "argument %d", 2);
    return WICK_OK;
}

static void callers_pass_failures_on_with_context(void **state) {
    (void)state;
    assert_ok(check_sizes(1, 1));
    assert_int_equal(check_sizes(-1, -2), WICK_INVALID);
    assert_string_equal(wick_error_message(), "the size is -1");
    assert_int_equal(check_sizes(1, -2), WICK_INVALID);
    assert_string_equal(wick_error_message(), "argument 2: the size is -2");
}

static void a_long_message_loses_its_end(void **state) {
    (void)state;
    status_set_message("start%*s", 2 * STATUS_MESSAGE_SIZE, "end");
    status_add_context("context");
    assert_int_equal(strlen(wick_error_message()), STATUS_MESSAGE_SIZE - 1);
    assert_memory_equal(wick_error_message(), "context: start ", 15);
}

static void *fail_elsewhere(void *unused) {
    status_set_message("elsewhere");
    return unused;
}

static void each_thread_has_its_own_message(void **state) {
    (void)state;
    status_set_message("here");
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, fail_elsewhere, NULL), 0);
    pthread_join(thread, NULL);
    assert_string_equal(wick_error_message(), "here");
}

static void any_number_has_a_name(void **state) {
    (void)state;
    assert_string_equal(wick_status_name(WICK_DEVICE_FAULT), "device failure");
    assert_string_equal(wick_status_name((wick_status)-1), "unknown status");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(callers_pass_failures_on_with_context),
        cmocka_unit_test(a_long_message_loses_its_end),
        cmocka_unit_test(each_thread_has_its_own_message),
        cmocka_unit_test(any_number_has_a_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
