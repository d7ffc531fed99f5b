#include "support/base/host_memory.h"
#include "support/base/processors.h"
#include "testing.h"

#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static void write_file(const char *path, const char *contents) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(contents, file);
    fclose(file);
}

static size_t quota_for(const char *membership) {
    write_file("membership", membership);
    return processors_in_quota("membership", ".");
}

static void the_tightest_ancestor_sets_the_quota(void **state) {
    assert_int_equal(chdir(*state) | mkdir("pod", 0700) | mkdir("pod/box", 0700), 0);
    write_file("pod/box/cpu.max", "max 100000\n");
    assert_int_equal(quota_for("0::/pod/box\n"), SIZE_MAX);
    write_file("cpu.max", "800000 100000\n");
    assert_int_equal(quota_for("0::/pod/box\n"), 8);
    write_file("pod/cpu.max", "250000 100000\n");
    assert_int_equal(quota_for("0::/pod/box\n"), 3);
    assert_int_equal(quota_for("0::/\n"), 8);
    write_file("pod/box/cpu.max", "1000 100000\n");
    assert_int_equal(quota_for("0::/pod/box\n"), 1);
}

// A version 1 container sees its own group at the top, under the name that it has on the host.
static void version_1_groups_count_too(void **state) {
    assert_int_equal(chdir(*state) | mkdir("cpu", 0700), 0);
    write_file("cpu/cpu.cfs_period_us", "100000\n");
    write_file("cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(quota_for("4:cpu,cpuacct:/docker/1f\n"), SIZE_MAX);
    write_file("cpu/cpu.cfs_quota_us", "400000\n");
    assert_int_equal(quota_for("5:memory:/\n4:cpuacct,cpu:/docker/1f\n"), 4);
    assert_int_equal(quota_for("3:cpuset:/docker/1f\n"), SIZE_MAX);
}

static void nonsense_is_no_quota(void **state) {
    assert_int_equal(chdir(*state), 0);
    assert_int_equal(processors_in_quota("absent", "."), SIZE_MAX);
    write_file("cpu.max", "100000 0\n");
    assert_int_equal(quota_for("\n:\nwords\n0::/\n"), SIZE_MAX);
}

static void affinity_limits_the_count(void **state) {
    (void)state;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(processors_available(), 1);
}

static size_t available_for(const char *membership) {
    write_file("summary", "MemTotal: 16 kB\nMemFree: 1 kB\nMemAvailable:    8 kB\n");
    write_file("membership", membership);
    return host_memory_available_in("summary", "membership", ".");
}

static void the_tightest_group_counts_and_its_cached_files_are_room(void **state) {
    assert_int_equal(chdir(*state) | mkdir("pod", 0700) | mkdir("pod/box", 0700), 0);
    write_file("pod/box/memory.max", "max\n");
    assert_int_equal(available_for("0::/pod/box\n"), 8192);
    write_file("pod/memory.max", "5000\n");
    write_file("pod/memory.current", "5100\n");
    assert_int_equal(available_for("0::/pod/box\n"), 0);
    write_file("pod/memory.stat", "active_file 900\ninactive_file 700\n");
    assert_int_equal(available_for("0::/pod/box\n"), 600);
}

static void version_1_groups_limit_memory_too(void **state) {
    assert_int_equal(chdir(*state) | mkdir("memory", 0700), 0);
    write_file("memory/memory.limit_in_bytes", "9223372036854771712\n");
    write_file("memory/memory.usage_in_bytes", "1000\n");
    assert_int_equal(available_for("5:memory:/docker/1f\n"), 8192);
    write_file("memory/memory.limit_in_bytes", "3000\n");
    assert_int_equal(available_for("5:memory:/docker/1f\n"), 2000);
}

int main(void) {
#define TEST(name)                                                                                 \
    cmocka_unit_test_setup_teardown(name, make_temporary_folder, remove_temporary_folder)
    const struct CMUnitTest tests[] = {
        TEST(the_tightest_ancestor_sets_the_quota),
        TEST(version_1_groups_count_too),
        TEST(nonsense_is_no_quota),
        TEST(the_tightest_group_counts_and_its_cached_files_are_room),
        TEST(version_1_groups_limit_memory_too),
        cmocka_unit_test(affinity_limits_the_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
