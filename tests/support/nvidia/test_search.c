// The search for NVRTC, among copies of the mock in a folder laid out like real installations.
#include "isolated.h"
#include "runtime/api/mock/gpu.h"
#include "support/base/numbers.h"
#include "support/nvidia/driver.h"
#include "support/nvidia/nvrtc.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

// With no driver to go by, the newest version comes first.
static int enter_empty_folder(void **state) {
    return make_temporary_folder(state) || chdir(*state) || setenv("WICK_LIBCUDA", "/absent", 1);
}

static const char *install(const char *path) {
    char folder[PATH_MAX];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
    const int from = open(MOCK_NVRTC, O_RDONLY), to = open(path, O_WRONLY | O_CREAT, 0700);
    assert_true(sendfile(to, from, NULL, INT_MAX) > 0);
    close(from);
    close(to);
    return path;
}

static void expect_found(const char *wanted) {
    const char *path = NULL;
    assert_ok(nvrtc_load(&path));
    assert_string_equal(path, wanted);
    int major = 0, minor = 0;
    assert_ok(nvrtc_check(nvrtc_Version(&major, &minor), "asking"));
    assert_int_equal(major, 99);
}

static void a_loaded_copy_comes_first(void **state) {
    (void)state;
    setenv("CUDA_HOME", "./toolkit", 1);
    install("./toolkit/lib64/libnvrtc.so.13");
    assert_non_null(dlopen(install("./wheel/libnvrtc-builtins.so.12.4"), RTLD_NOW));
    assert_non_null(dlopen(install("./wheel/libnvrtc-0a1b2c3d.so.12"), RTLD_NOW));
    expect_found("./wheel/libnvrtc-0a1b2c3d.so.12");
}

static void packages_beside_a_loaded_library_come_next(void **state) {
    (void)state;
    setenv("VIRTUAL_ENV", "./other", 1);
    install("./other/lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13");
    assert_non_null(dlopen(install("./site-packages/wick/_core.so"), RTLD_NOW));
    expect_found(install("./site-packages/nvidia/cu13/lib/libnvrtc.so.13"));
}

static void a_virtual_environment_comes_before_a_toolkit(void **state) {
    (void)state;
    setenv("VIRTUAL_ENV", "./env[1]", 1);
    setenv("CUDA_HOME", "./toolkit", 1);
    install("./toolkit/lib64/libnvrtc.so.13");
    expect_found(install("./env[1]/lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13"));
}

static void a_broken_copy_is_passed_over(void **state) {
    (void)state;
    setenv("CONDA_PREFIX", "./conda", 1);
    setenv("CUDA_PATH", "./toolkit", 1);
    assert_int_equal(truncate(install("./conda/lib/libnvrtc.so.13"), 0), 0);
    expect_found(install("./toolkit/lib64/libnvrtc.so.13"));
}

static void the_version_of_the_driver_is_preferred(void **state) {
    (void)state;
    setenv("WICK_LIBCUDA", MOCK_DRIVER, 1);
    setenv("VIRTUAL_ENV", "./env", 1);
    install("./env/lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13");
    expect_found(
        install("./env/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"));
}

static void a_loaded_copy_that_the_driver_would_refuse_comes_later(void **state) {
    (void)state;
    setenv("WICK_LIBCUDA", MOCK_DRIVER, 1);
    setenv("CUDA_HOME", "./toolkit", 1);
    assert_non_null(dlopen(install("./wheel/libnvrtc.so.13"), RTLD_NOW));
    expect_found(install("./toolkit/lib64/libnvrtc.so.12"));
}

static void a_volta_gets_the_older_version(void **state) {
    (void)state;
    setenv("WICK_LIBCUDA", MOCK_GPU, 1);
    setenv("CUDA_HOME", "./toolkit", 1);
    ((mock_gpu_state *)cuda_symbol("mock_gpu"))->sm_arch = 70;
    install("./toolkit/lib64/libnvrtc.so.13");
    expect_found(install("./toolkit/lib64/libnvrtc.so.12"));
}

static void the_builtins_come_from_the_same_folder(void **state) {
    (void)state;
    setenv("CONDA_PREFIX", "./conda", 1);
    const char *older = install("./conda/lib/libnvrtc-builtins.so.12.4");
    const char *builtins = install("./conda/lib/libnvrtc-builtins.so.13.0");
    expect_found(install("./conda/lib/libnvrtc.so.13"));
    assert_non_null(dlopen(builtins, RTLD_NOW | RTLD_NOLOAD));
    assert_null(dlopen(older, RTLD_NOW | RTLD_NOLOAD));
}

static void a_failed_search_lists_every_place(void **state) {
    (void)state;
    unsetenv("WICK_LIBCUDA");
    if (cuda_load(NULL) == WICK_OK) skip();
    assert_fails(cuda_load(NULL), WICK_UNAVAILABLE, "\n  libcuda.so.1: cannot open");
    assert_fails(cuda_load(NULL), WICK_UNAVAILABLE, "\n  /usr/lib/wsl/lib/libcuda.so.1");
}

int main(void) {
#define TEST(name)                                                                                 \
    cmocka_unit_test_setup_teardown(name, enter_empty_folder, remove_temporary_folder)
    const struct CMUnitTest tests[] = {
        TEST(a_loaded_copy_comes_first),
        TEST(packages_beside_a_loaded_library_come_next),
        TEST(a_virtual_environment_comes_before_a_toolkit),
        TEST(a_broken_copy_is_passed_over),
        TEST(the_version_of_the_driver_is_preferred),
        TEST(a_loaded_copy_that_the_driver_would_refuse_comes_later),
        TEST(a_volta_gets_the_older_version),
        TEST(the_builtins_come_from_the_same_folder),
        TEST(a_failed_search_lists_every_place),
    };
    return run_isolated(tests, COUNT_OF(tests));
}
