// The real NVRTC, which needs no GPU.
#include "support/nvidia/compile.h"
#include "support/nvidia/nvrtc.h"
#include "testing.h"

#include <stdlib.h>
#include <string.h>

static const char source[] = "extern \"C\" __global__ void fill(float *x) { *x = VALUE; }";
static const char *const options[] = {"--fmad=false", "-DVALUE=2", NULL};

static void a_known_gpu_gets_a_cubin(void **state) {
    (void)state;
    void *image;
    size_t size;
    assert_ok(nvrtc_compile(source, 90, options, &image, &size));
    assert_memory_equal(image, "\177ELF", 4);
    assert_non_null(memmem(image, size, ".text.fill", 10));
    free(image);
}

static void an_unknown_gpu_gets_ptx_for_the_nearest_older_one(void **state) {
    (void)state;
    void *image;
    size_t size;
    assert_ok(nvrtc_compile(source, 99, options, &image, &size));
    assert_int_equal(strlen(image), size - 1);
    assert_non_null(strstr(image, ".target sm_90"));
    free(image);
}

static void ptx_needs_a_driver_as_new_as_nvrtc(void **state) {
    (void)state;
    int major, minor;
    nvrtc_Version(&major, &minor);
    const int version = 1000 * major + 10 * minor;
    assert_ok(nvrtc_check_gpu(90, 1000 * major));
    assert_ok(nvrtc_check_gpu(99, version));
    assert_fails(nvrtc_check_gpu(99, version - 10), WICK_UNAVAILABLE, "driver");
}

static void failures_say_why(void **state) {
    (void)state;
    void *image;
    size_t size;
    assert_fails(nvrtc_compile(source, 20, options, &image, &size), WICK_UNAVAILABLE,
                 "the GPU is sm_20");
    assert_fails(nvrtc_compile(source, 90, NULL, &image, &size), WICK_DEVICE_FAULT,
                 "kernel.cu(1): error: identifier \"VALUE\" is undefined");
    assert_fails(nvrtc_compile(source, 90, (const char *[]){"--nonsense", NULL}, &image, &size),
                 WICK_DEVICE_FAULT, "NVRTC_ERROR_INVALID_OPTION");
    assert_null(image);
}

int main(void) {
    if (nvrtc_load(NULL) != WICK_OK) {
        print_message("skipped: %s\n", wick_error_message());
        return EXIT_SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_known_gpu_gets_a_cubin),
        cmocka_unit_test(an_unknown_gpu_gets_ptx_for_the_nearest_older_one),
        cmocka_unit_test(ptx_needs_a_driver_as_new_as_nvrtc),
        cmocka_unit_test(failures_say_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
