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

static void facts_survive_context_and_notes(void **state) {
    (void)state;
    const argument_label x = {"position 9", 2, true, 3}, y = {"y", 0, true, 41};
    assert_int_equal(FAIL_IN_ARGUMENT(x, WICK_REASON_OVERLAP, " meets "), WICK_INVALID);
    status_append_argument(y, " here");
    status_add_note(", where %d", 1);
    status_add_operator("add", true);
    const failure_record *failed = status_failure();
    assert_string_equal(failed->message,
                        "add_: 'position 9' at position 3 meets 'y' at position 41 here, where 1");
    assert_string_equal(failed->message + failed->notes_start, ", where 1");
    assert_memory_equal(failed->message + failed->cause_start, "'position 9'", 12);
    assert_string_equal(failed->operator_name, "add");
    assert_int_equal(failed->position_count, 2);
    assert_memory_equal(failed->message + failed->positions[0].start, "position 3", 10);
    assert_string_equal(failed->message + failed->positions[1].end, " here, where 1");
    assert_int_equal(wick_error_reason(), WICK_REASON_OVERLAP);
    assert_int_equal(wick_error_argument(), 2);
    assert_int_equal(wick_error_position(), 3);
    assert_ptr_equal(status_message_after_position(), failed->message);

    status_set_message("another");
    assert_int_equal(wick_error_reason(), WICK_REASON_OTHER);
    assert_int_equal(wick_error_argument(), -1);
    assert_int_equal(wick_error_position(), -1);
    status_add_position(7);
    assert_string_equal(wick_error_message(), "position 7: another");
    assert_string_equal(status_message_after_position(), "another");
}

static void offsets_stay_within_a_message_that_is_cut(void **state) {
    (void)state;
    status_set_message("%*s", STATUS_MESSAGE_SIZE - 10, "");
    status_append_argument((argument_label){"y", 0, true, 41}, " here");
    status_add_position(1);
    status_add_note("more");
    const failure_record *failed = status_failure();
    assert_int_equal(failed->notes_start, strlen(failed->message));
    assert_int_equal(failed->positions[1].start, failed->notes_start);
    assert_int_equal(failed->positions[1].end, failed->notes_start);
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
        cmocka_unit_test(facts_survive_context_and_notes),
        cmocka_unit_test(offsets_stay_within_a_message_that_is_cut),
        cmocka_unit_test(each_thread_has_its_own_message),
        cmocka_unit_test(any_number_has_a_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
