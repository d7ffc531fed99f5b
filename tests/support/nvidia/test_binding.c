#include "isolated.h"
#include "support/base/numbers.h"
#include "support/nvidia/compile.h"
#include "support/nvidia/driver.h"
#include "support/nvidia/nvrtc.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

static int choose_mocks(void **state) {
    (void)state;
    return setenv("WICK_LIBCUDA", MOCK_DRIVER, 1) | setenv("WICK_LIBNVRTC", MOCK_NVRTC, 1);
}

static bool is_loaded(const char *path) {
    return dlopen(path, RTLD_NOW | RTLD_NOLOAD) != NULL;
}

static void the_first_call_opens_only_its_own_library(void **state) {
    (void)state;
    assert_false(is_loaded(MOCK_DRIVER));
    assert_ok(cuda_check(cuda_Init(0), "starting"));
    assert_true(is_loaded(MOCK_DRIVER));
    assert_false(is_loaded(MOCK_NVRTC));
    const char *path = NULL;
    assert_ok(cuda_load(&path));
    assert_string_equal(path, MOCK_DRIVER);
}

static pthread_barrier_t start;

static void *allocate(void *out_memory) {
    pthread_barrier_wait(&start);
    cuda_MemAlloc(out_memory, (size_t)1 << 40);
    return NULL;
}

static void threads_can_race_to_the_first_call(void **state) {
    (void)state;
    enum { THREADS = 8 };
    pthread_t threads[THREADS];
    CUdeviceptr memory[THREADS] = {0};
    pthread_barrier_init(&start, NULL, THREADS);
    for (int index = 0; index < THREADS; index++)
        assert_int_equal(pthread_create(&threads[index], NULL, allocate, &memory[index]), 0);
    for (int index = 0; index < THREADS; index++) {
        pthread_join(threads[index], NULL);
        assert_int_equal(memory[index], ((size_t)1 << 40) + 1);
    }
}

// The mock's cuInit returns its flags.
static void results_become_statuses(void **state) {
    (void)state;
    assert_fails(cuda_check(cuda_Init(CUDA_ERROR_OUT_OF_MEMORY), "starting"), WICK_NO_MEMORY,
                 "starting: mock meaning (MOCK_NAME)");
    assert_fails(cuda_check(cuda_Init(CUDA_ERROR_NO_DEVICE), ""), WICK_UNAVAILABLE, "MOCK_NAME");
    assert_fails(cuda_check(cuda_Init(CUDA_ERROR_STUB_LIBRARY), ""), WICK_UNAVAILABLE,
                 MOCK_DRIVER " is a stub");
    assert_fails(cuda_check(cuda_Init(700), ""), WICK_DEVICE_FAULT, "MOCK_NAME");
    assert_fails(cuda_check(cuda_Init(1234), ""), WICK_DEVICE_FAULT, "CUDA error 1234");
    assert_fails(nvrtc_check(NVRTC_ERROR_OUT_OF_MEMORY, "parsing"), WICK_NO_MEMORY, "parsing: ");
}

static void a_missing_symbol_is_named_and_spoils_nothing_else(void **state) {
    (void)state;
    status_set_message("an earlier failure");
    const CUresult result = cuda_MemFree(0);
    assert_string_equal(wick_error_message(), "an earlier failure");
    assert_fails(cuda_check(result, "freeing"), WICK_UNAVAILABLE,
                 "freeing: the CUDA driver, at " MOCK_DRIVER ", has no cuMemFree_v2");
    assert_ok(cuda_check(cuda_Init(0), "starting"));
    void *image;
    size_t size;
    assert_fails(nvrtc_compile("", 90, NULL, &image, &size), WICK_UNAVAILABLE,
                 "has no nvrtcGetNumSupportedArchs");
}

static void a_chosen_path_is_the_only_one_tried_and_failure_is_remembered(void **state) {
    (void)state;
    setenv("WICK_LIBNVRTC", "/absent/libnvrtc.so.13", 1);
    int major, minor;
    assert_fails(nvrtc_check(nvrtc_Version(&major, &minor), "asking"), WICK_UNAVAILABLE,
                 "asking: cannot load NVRTC; WICK_LIBNVRTC chooses its path. Tried:\n"
                 "  /absent/libnvrtc.so.13: cannot open");
    setenv("WICK_LIBNVRTC", MOCK_NVRTC, 1);
    assert_fails(nvrtc_load(NULL), WICK_UNAVAILABLE, "/absent/libnvrtc.so.13");
}

static void a_file_that_is_no_library_is_explained(void **state) {
    (void)state;
    setenv("WICK_LIBCUDA", SOURCE_ROOT "/LICENSE", 1);
    assert_fails(cuda_check(cuda_Init(0), ""), WICK_UNAVAILABLE, "LICENSE: invalid ELF header");
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup(name, choose_mocks)
    const struct CMUnitTest tests[] = {
        TEST(the_first_call_opens_only_its_own_library),
        TEST(threads_can_race_to_the_first_call),
        TEST(results_become_statuses),
        TEST(a_missing_symbol_is_named_and_spoils_nothing_else),
        TEST(a_chosen_path_is_the_only_one_tried_and_failure_is_remembered),
        TEST(a_file_that_is_no_library_is_explained),
    };
    return run_isolated(tests, COUNT_OF(tests));
}
