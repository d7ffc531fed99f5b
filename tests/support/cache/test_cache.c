#include "support/base/numbers.h"
#include "support/cache/cache.h"
#include "testing.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MEGABYTE = 1 << 20, ENTRY_BYTES = 100000 };

// The cache is the current folder.
static int enter_cache(void **state) {
    return make_temporary_folder(state) || chdir(*state) || setenv("WICK_CACHE_DIR", *state, 1) ||
           unsetenv("WICK_CACHE_SIZE");
}

// ---- Numbered entries, each with contents of its own ----

static cache_key key_of(int number) {
    char part[16];
    snprintf(part, sizeof part, "%d", number);
    return cache_key_of((const char *[]){part}, 1);
}

static const char *contents_of(int number) {
    static char contents[ENTRY_BYTES];
    for (int at = 0; at < ENTRY_BYTES; at++) contents[at] = (char)(at * 7 + number);
    return contents;
}

typedef struct path {
    char letters[128];
} path;

static path path_of(int number, const char *ending) {
    const cache_key key = key_of(number);
    path name;
    for (int at = 0; at < CACHE_KEY_BYTES; at++)
        sprintf(name.letters + 2 * at, "%02x", key.bytes[at]);
    sprintf(name.letters + 2 * CACHE_KEY_BYTES, ".wick%s", ending);
    return name;
}

static void put(int number) {
    const cache_key key = key_of(number);
    cache_put(&key, contents_of(number), ENTRY_BYTES);
}

typedef enum outcome { MISS, HIT, WRONG } outcome;

static outcome get(int number) {
    const cache_key key = key_of(number);
    void *bytes;
    size_t size;
    if (!cache_get(&key, &bytes, &size)) return MISS;
    const bool right = size == ENTRY_BYTES && memcmp(bytes, contents_of(number), size) == 0 &&
                       ((char *)bytes)[size] == '\0';
    free(bytes);
    return right ? HIT : WRONG;
}

// ---- The folder, from outside ----

static bool exists(const char *name) {
    return access(name, F_OK) == 0;
}

static void set_age(const char *name, time_t seconds_since_1970) {
    const struct timespec times[] = {{seconds_since_1970, 0}, {seconds_since_1970, 0}};
    assert_int_equal(utimensat(AT_FDCWD, name, times, 0), 0);
}

static void make_old_file(const char *name) {
    assert_int_equal(close(creat(name, 0600)), 0);
    set_age(name, 1);
}

static size_t bytes_matching(const char *pattern) {
    glob_t matches = {0};
    glob(pattern, 0, NULL, &matches);
    size_t total = 0;
    struct stat status;
    for (size_t index = 0; index < matches.gl_pathc; index++)
        if (stat(matches.gl_pathv[index], &status) == 0) total += status.st_size;
    globfree(&matches);
    return total;
}

static void expect_description(const char *words) {
    text description = {0};
    cache_describe(&description);
    if (!strstr(description.data, words)) fail_msg("'%s' lacks '%s'", description.data, words);
    text_release(&description);
}

// ---- Tests ----

static void keys_are_digests_that_keep_parts_apart(void **state) {
    (void)state;
    const cache_key split = cache_key_of((const char *[]){"ab", "c"}, 2);
    assert_memory_equal(split.bytes, cache_key_of((const char *[]){"ab", "c"}, 2).bytes, 32);
    assert_memory_not_equal(split.bytes, cache_key_of((const char *[]){"a", "bc"}, 2).bytes, 32);
    assert_memory_not_equal(split.bytes, cache_key_of((const char *[]){"ab", "c", ""}, 3).bytes,
                            32);
    assert_memory_equal(cache_key_of(NULL, 0).bytes, "\xe3\xb0\xc4\x42", 4);
}

static void entries_come_back_until_removed(void **state) {
    (void)state;
    assert_int_equal(get(1), MISS);
    put(1);
    put(2);
    assert_int_equal(get(1), HIT);
    expect_description("(2 entries, 1 of 256 MB)");
    const cache_key key = key_of(1);
    cache_remove(&key);
    assert_int_equal(get(1), MISS);
    assert_int_equal(get(2), HIT);

    void *bytes;
    size_t size;
    cache_put(&key, "", 0);
    assert_true(cache_get(&key, &bytes, &size));
    assert_int_equal(size, 0);
    assert_string_equal(bytes, "");
    free(bytes);
}

static void expect_repair(int number) {
    assert_int_equal(get(number), MISS);
    assert_false(exists(path_of(number, "").letters));
    put(number);
    assert_int_equal(get(number), HIT);
}

static void damaged_entries_are_removed(void **state) {
    (void)state;
    const path name = path_of(1, "");
    put(1);
    const off_t places[] = {0, 31, 32, 33, ENTRY_BYTES + 31, ENTRY_BYTES + 40};
    for (size_t index = 0; index < COUNT_OF(places); index++) {
        assert_int_equal(truncate(name.letters, places[index]), 0);
        expect_repair(1);

        const int file = open(name.letters, O_RDWR);
        char byte = 0;
        assert_true(pread(file, &byte, 1, places[index]) >= 0);
        byte ^= 4;
        assert_int_equal(pwrite(file, &byte, 1, places[index]), 1);
        close(file);
        expect_repair(1);
    }
    assert_int_equal(rename(name.letters, path_of(2, "").letters), 0);
    expect_repair(2);
    assert_int_equal(mkfifo(name.letters, 0600), 0);
    expect_repair(1);
}

static void the_variables_choose_the_folder(void **state) {
    char *caches;
    assert_true(asprintf(&caches, "%s/deep/caches", (char *)*state) > 0);
    setenv("HOME", *state, 1);
    setenv("XDG_CACHE_HOME", caches, 1);
    free(caches);
    for (int index = 0; index < 2; index++) {
        setenv("WICK_CACHE_DIR", index ? "off" : "", 1);
        put(1);
        assert_int_equal(get(1), MISS);
        assert_int_equal(bytes_matching("*"), 0);
        expect_description("none (WICK_CACHE_DIR turns it off)");
    }

    unsetenv("WICK_CACHE_DIR");
    expect_description("/deep/caches/wick (not created yet)");
    put(1);
    assert_true(bytes_matching("deep/caches/wick/*.wick") > 0);
    setenv("XDG_CACHE_HOME", "relative", 1);
    put(1);
    assert_true(bytes_matching(".cache/wick/*.wick") > 0);
    unsetenv("HOME");
    assert_int_equal(get(1), MISS);
    expect_description("no home folder");
}

static void what_it_makes_is_private(void **state) {
    (void)state;
    setenv("WICK_CACHE_DIR", "new", 1);
    const mode_t previous = umask(0);
    put(1);
    umask(previous);
    assert_int_equal(chdir("new"), 0);
    struct stat folder, entry;
    assert_int_equal(stat(".", &folder) | stat(path_of(1, "").letters, &entry), 0);
    assert_int_equal((folder.st_mode | entry.st_mode) & 077, 0);
}

static void expect_unused(const char *reason) {
    assert_int_equal(get(1), MISS);
    put(2);
    assert_false(exists(path_of(2, "").letters));
    expect_description(reason);
}

static void a_folder_that_others_can_write_to_is_not_used(void **state) {
    (void)state;
    put(1);
    assert_int_equal(chmod(".", 0720), 0);
    expect_unused("not used: other users can write to it");
    assert_int_equal(chmod(".", 01702), 0);
    expect_unused("not used: other users can write to it");
    assert_int_equal(chmod(".", 0755), 0);
    assert_int_equal(get(1), HIT);
}

static void what_another_user_owns_is_not_used(void **state) {
    (void)state;
    put(1);
    if (chown(".", geteuid() + 1, -1) != 0) skip(); // Only root can set this up.
    expect_unused("not used: another user owns it");
    assert_int_equal(chown(".", geteuid(), -1) | chown(path_of(1, "").letters, geteuid() + 1, -1),
                     0);
    expect_repair(1);
}

static void a_disk_that_refuses_writes_is_only_a_miss(void **state) {
    (void)state;
    put(1);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ENTRY_BYTES / 2, usual.rlim_max});
    put(1);
    put(2);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(get(1), HIT);
    assert_int_equal(get(2), MISS);
    assert_int_equal(bytes_matching("*.wick.*"), 0);

    make_old_file("file");
    setenv("WICK_CACHE_DIR", "file/cache", 1);
    expect_unused("not used: Not a directory");
}

static void the_least_recently_used_go_first(void **state) {
    (void)state;
    setenv("WICK_CACHE_SIZE", "1", 1);
    for (int number = 0; number < 40; number++) {
        put(number);
        set_age(path_of(number, "").letters, 1000 + number);
        assert_int_equal(get(0), HIT);
        assert_true(bytes_matching("*.wick") <= MEGABYTE);
    }
    for (int number = 1; number <= 30; number++) assert_int_equal(get(number), MISS);
    for (int number = 33; number < 40; number++) assert_int_equal(get(number), HIT);
}

static void eviction_takes_only_our_own_files(void **state) {
    (void)state;
    const path backup = path_of(50, ".backup"), abandoned = path_of(51, ".1.2.3");
    const char *const others[] = {"notes.txt", "abc.wick", backup.letters};
    for (size_t index = 0; index < COUNT_OF(others); index++) make_old_file(others[index]);
    make_old_file(abandoned.letters);
    put(0);
    assert_false(exists(abandoned.letters));
    setenv("WICK_CACHE_SIZE", "1", 1);
    for (int number = 1; number < 20; number++) put(number);
    for (size_t index = 0; index < COUNT_OF(others); index++) assert_true(exists(others[index]));
}

static void a_lost_tally_or_a_lower_limit_is_noticed(void **state) {
    (void)state;
    for (int number = 0; number < 40; number++) put(number);
    setenv("WICK_CACHE_SIZE", "2", 1);
    put(40);
    assert_in_range(bytes_matching("*.wick"), MEGABYTE, 2 * MEGABYTE);
    assert_int_equal(unlink("wick-cache-tally"), 0);
    setenv("WICK_CACHE_SIZE", "1", 1);
    put(41);
    assert_in_range(bytes_matching("*.wick"), MEGABYTE / 2, MEGABYTE);

    setenv("WICK_CACHE_SIZE", "0", 1);
    put(42);
    assert_false(exists(path_of(42, "").letters));
    setenv("WICK_CACHE_SIZE", "lots", 1);
    expect_description("of 256 MB");
}

static bool churn(uint64_t seed) {
    int hits = 0;
    for (int round = 0; round < 200; round++) {
        const int number = (int)(next_random(&seed) % 16);
        const outcome got = get(number);
        if (got == WRONG) return false;
        hits += got == HIT;
        if (got == MISS || round % 2) put(number);
    }
    return hits > 0;
}

static void processes_share_it_safely(void **state) {
    (void)state;
    setenv("WICK_CACHE_SIZE", "1", 1);
    pid_t children[4];
    for (size_t index = 0; index < COUNT_OF(children); index++)
        if ((children[index] = fork()) == 0) _exit(churn(index) ? 0 : 1);
    for (size_t index = 0; index < COUNT_OF(children); index++) {
        int status = -1;
        assert_int_equal(waitpid(children[index], &status, 0), children[index]);
        assert_int_equal(status, 0);
    }
    assert_int_equal(bytes_matching("*.wick.*"), 0);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_cache, remove_temporary_folder)
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_are_digests_that_keep_parts_apart),
        TEST(entries_come_back_until_removed),
        TEST(damaged_entries_are_removed),
        TEST(the_variables_choose_the_folder),
        TEST(what_it_makes_is_private),
        TEST(a_folder_that_others_can_write_to_is_not_used),
        TEST(what_another_user_owns_is_not_used),
        TEST(a_disk_that_refuses_writes_is_only_a_miss),
        TEST(the_least_recently_used_go_first),
        TEST(eviction_takes_only_our_own_files),
        TEST(a_lost_tally_or_a_lower_limit_is_noticed),
        TEST(processes_share_it_safely),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
