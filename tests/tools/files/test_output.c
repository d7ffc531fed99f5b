#include "samples.h"
#include "tools/files/output.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// A file that replaces "old", and a new folder with a file in it.
static wick_status begin(output **out_files) {
    TRY(output_create(out_files));
    TRY(output_add_bytes(*out_files, "old", "after", 5));
    TRY(output_add_folder(*out_files, "new"));
    return output_add_bytes(*out_files, "new/inner", "inside", 6);
}

static void expect_untouched(void) {
    assert_string_equal(names_in("."), "old");
    assert_string_equal(text_of("old"), "before");
}

static void appears_at_the_commit(void **state) {
    (void)state;
    put_text("old", "before");
    assert_int_equal(chmod("old", 0600), 0);
    output *files;
    assert_ok(begin(&files));
    assert_string_equal(text_of("old"), "before");
    assert_false(path_is_folder("new"));
    assert_ok(output_commit(files));
    output_destroy(files);

    assert_string_equal(names_in("."), "new old");
    assert_string_equal(text_of("old"), "after");
    assert_string_equal(text_of("new/inner"), "inside");
    struct stat facts;
    assert_int_equal(stat("old", &facts), 0);
    assert_int_equal(facts.st_mode & 0777, 0600);
}

static void leaves_nothing_without_a_commit(void **state) {
    (void)state;
    put_text("old", "before");
    output *files;
    assert_ok(begin(&files));
    output_destroy(files);
    expect_untouched();
}

static void replaces_a_link_and_not_what_it_points_to(void **state) {
    (void)state;
    put_text("blob", "before");
    assert_int_equal(symlink("blob", "old"), 0);
    output *files;
    assert_ok(begin(&files));
    assert_ok(output_commit(files));
    output_destroy(files);
    assert_string_equal(text_of("blob"), "before");
    assert_string_equal(text_of("old"), "after");
}

static void refuses_bad_places(void **state) {
    (void)state;
    put_text("old", "before");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    output *files;
    assert_ok(begin(&files));
    assert_fails(output_add_bytes(files, "./old", "", 0), WICK_INVALID, "two outputs");
    assert_fails(output_add_bytes(files, "no/such", "", 0), WICK_IO, "no/such: cannot create");
    assert_fails(output_add_bytes(files, "pipe", "", 0), WICK_IO, "not a regular file");
    output_destroy(files);
    assert_ok(output_create(&files));
    assert_fails(output_add_folder(files, "pipe"), WICK_IO, "not a folder");
    output_destroy(files);
    assert_string_equal(names_in("."), "old pipe");
}

static int status_of_child(int (*work)(int argument), int argument) {
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) _exit(work(argument));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static int be_interrupted(int number) {
    output *files;
    signal(number, SIG_DFL);
    output_guard_against_signals();
    if (begin(&files) == WICK_OK) raise(number);
    return 1;
}

static void leaves_nothing_after_a_signal(void **state) {
    (void)state;
    put_text("old", "before");
    const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < 3; i++) {
        const int status = status_of_child(be_interrupted, numbers[i]);
        assert_true(WIFSIGNALED(status));
        assert_int_equal(WTERMSIG(status), numbers[i]);
        expect_untouched();
    }
}

static int run_out_of_room(int limit) {
    output *files;
    const file *big;
    output_guard_against_signals();
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit, limit});
    if (begin(&files) != WICK_OK) return 1;
    const wick_status status = output_add_file(files, "new/big", 2 * limit, &big);
    output_destroy(files);
    return status == WICK_IO && strstr(wick_error_message(), "new/big: cannot write") ? 0 : 2;
}

static void leaves_nothing_when_room_runs_out(void **state) {
    (void)state;
    put_text("old", "before");
    assert_int_equal(status_of_child(run_out_of_room, 4096), 0);
    expect_untouched();
}

static void scratch_has_no_name(void **state) {
    (void)state;
    file scratch;
    assert_ok(output_open_scratch(&scratch, ".", 100));
    assert_ok(file_read(&scratch, 99, &(char){0}, 1));
    assert_string_equal(names_in("."), "");
    file_close(&scratch);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(appears_at_the_commit),
        FOLDER_TEST(leaves_nothing_without_a_commit),
        FOLDER_TEST(replaces_a_link_and_not_what_it_points_to),
        FOLDER_TEST(refuses_bad_places),
        FOLDER_TEST(leaves_nothing_after_a_signal),
        FOLDER_TEST(leaves_nothing_when_room_runs_out),
        FOLDER_TEST(scratch_has_no_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
