// The C API, on code that NVRTC makes. tests/tools/cli/test_fatbin.py has what needs nvcc.
#include "fatbin/exercise.h"
#include "support/nvidia/compile.h"
#include "support/nvidia/nvrtc.h"
#include "testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wick/fatbin.h>

static const char source[] = "extern \"C\" __global__ void scale(char c, float *x) { *x *= c; }";
static const char ptx[] = ".version 8.0\n.target sm_75\n"
                          ".entry scale(.param .u8 c, .param .u64 .ptr .align 1 x) { ret; }";

typedef struct image {
    void *data;
    size_t size;
} image;

// A cubin for sm_80, and the PTX.
static image fatbin_of_both(void) {
    image cubin, made;
    assert_ok(nvrtc_compile(source, 80, NULL, &cubin.data, &cubin.size));
    wick_binary *parts[2];
    assert_ok(wick_binary_from_memory(cubin.data, cubin.size, &parts[0]));
    assert_ok(wick_binary_from_memory(ptx, strlen(ptx), &parts[1]));
    const wick_entry *const entries[] = {wick_binary_fatbin(parts[0], 0)->entries[0],
                                         wick_binary_fatbin(parts[1], 0)->entries[0]};
    assert_ok(wick_fatbin_write(entries, 2, &made.data, &made.size));
    wick_binary_close(parts[0]);
    wick_binary_close(parts[1]);
    free(cubin.data);
    return made;
}

static void each_gpu_gets_its_entry_and_the_same_layout(void **state) {
    (void)state;
    const image both = fatbin_of_both();
    wick_binary *binary;
    assert_ok(wick_binary_from_memory(both.data, both.size, &binary));
    const wick_fatbin *fatbin = wick_binary_fatbin(binary, 0);
    assert_null(wick_binary_fatbin(binary, 1));
    assert_null(wick_fatbin_choose(fatbin, 70));
    for (int gpu = 89; gpu <= 90; gpu++) {
        const wick_entry *entry = wick_fatbin_choose(fatbin, gpu);
        assert_int_equal(entry->kind, gpu == 89 ? WICK_ENTRY_ELF : WICK_ENTRY_PTX);
        wick_kernels *kernels;
        assert_ok(wick_entry_kernels(entry, NULL, gpu, &kernels));
        const wick_kernel *kernel = wick_kernels_get(kernels, 0);
        const wick_parameter wanted[] = {{0, 1}, {8, 8}};
        assert_string_equal(kernel->name, "scale");
        assert_int_equal(kernel->parameter_count, 2);
        assert_memory_equal(kernel->parameters, wanted, sizeof wanted);
        assert_null(wick_kernels_get(kernels, 1));
        wick_kernels_destroy(kernels);
    }
    wick_binary_close(binary);
    free(both.data);
}

static void every_cut_and_seeded_damage_is_survived(void **state) {
    (void)state;
    const image both = fatbin_of_both();
    assert_int_equal(exercise(both.data, both.size), 2);
    uint64_t seed = 5;
    for (size_t round = 0; round < both.size + 20000; round++) {
        const size_t size = round < both.size ? round : both.size;
        uint8_t *copy = memcpy(malloc(size + !size), both.data, size);
        for (int i = 0; i < 3 && size && round >= both.size; i++)
            copy[next_random(&seed) % size] = i ? next_random(&seed) : 0xff;
        const size_t kernels = exercise(copy, size);
        if (size < both.size) assert_true(kernels < 2);
        free(copy);
    }
    free(both.data);
}

static void misuse_is_an_error(void **state) {
    (void)state;
    wick_binary *binary;
    assert_fails(wick_binary_open(NULL, &binary), WICK_INVALID, "NULL");
    assert_fails(wick_binary_from_memory("", 0, &binary), WICK_MALFORMED, "no ELF file");
    assert_fails(wick_entry_kernels(NULL, NULL, 0, NULL), WICK_INVALID, "NULL");
    static const char thin[] =
        "!<thin>\na.o/            0           0     0     644     9         `\n";
    assert_ok(wick_binary_from_memory(thin, strlen(thin), &binary));
    assert_string_equal(wick_binary_fault(binary, 0),
                        "a.o: offset 0x8: a thin archive is read only from its file");
    wick_binary_close(binary);
}

int main(void) {
    if (nvrtc_load(NULL) != WICK_OK) {
        printf("skipped: %s\n", wick_error_message());
        return EXIT_SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_gpu_gets_its_entry_and_the_same_layout),
        cmocka_unit_test(every_cut_and_seeded_damage_is_survived),
        cmocka_unit_test(misuse_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
