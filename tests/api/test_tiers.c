// When the CPU compiles, and that it works when it cannot.
#include "api/harness.h"
#include "device/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static const char *folder;

static char *path_of(const char *name) {
    char *path = harness_alloc(strlen(folder) + strlen(name) + 2, 1);
    sprintf(path, "%s/%s", folder, name);
    return path;
}

// A compiler that counts its runs, and then does `action`.
static void set_compiler(const char *action) {
    FILE *script = fopen(path_of("compiler"), "w");
    assert_non_null(script);
    fprintf(script, "#!/bin/sh\nprintf x >> \"$0.runs\"\n%s\n", action);
    fclose(script);
    assert_int_equal(chmod(path_of("compiler"), 0700), 0);
    setenv("WICK_CC", path_of("compiler"), 1);
}

static long compiler_runs(void) {
    struct stat file;
    return stat(path_of("compiler.runs"), &file) == 0 ? file.st_size : 0;
}

static int set_up(void **state) {
    if (make_temporary_folder(state) != 0) return -1;
    folder = *state;
    return setenv("WICK_CACHE_DIR", path_of("cache"), 1) || unsetenv("WICK_CPU_TIER") ||
           unsetenv("WICK_CPU_ISA");
}

static int tear_down(void **state) {
    harness_free(state);
    return remove_temporary_folder(state);
}

// On a device of its own, which has loaded nothing.
static void count_up(int calls) {
    assert_true(harness_open("cpu"));
    const DLTensor *x = FILLED(DTYPE_F32, SHAPE(1 << 20), 0);
    wick_function *step = function_of("x.copy_(((x + 1) * 3 + 3) / 3 - 1)");
    for (int i = 0; i < calls; i++) assert_ok(wick_call(step, ARGS(T(x)), NULL));
    assert_values(x, calls);
    harness_free(NULL);
    harness_close(0);
}

enum { FEW = 3, MANY = 400 };

static void only_a_hot_kernel_is_compiled_and_only_once(void **state) {
    (void)state;
    set_compiler("exec cc \"$@\"");
    count_up(FEW);
    assert_int_equal(compiler_runs(), 0);
    count_up(MANY);
    const long runs = compiler_runs();
    assert_in_range(runs, 1, 2); // The second is for a compiler that refuses gcc's flags.
    count_up(MANY);
    assert_int_equal(compiler_runs(), runs);
}

static void no_compiler_is_needed(void **state) {
    (void)state;
    setenv("WICK_CC", path_of("absent"), 1);
    count_up(MANY);
    setenv("WICK_CPU_TIER", "compile", 1);
    assert_true(harness_open("cpu"));
    assert_fails(CALL("x += 1", T(VECTOR(DTYPE_F32, 1))), WICK_UNAVAILABLE, "no C compiler");
    harness_free(NULL);
    harness_close(0);
}

static void a_broken_compiler_is_not_asked_again(void **state) {
    (void)state;
    set_compiler("exit 1");
    count_up(MANY);
    assert_int_equal(compiler_runs(), 2);
}

static void every_instruction_set_gives_the_same_pointwise_bits(void **state) {
    (void)state;
    static const char *const sets[] = {"portable", "avx2", "avx512"}, *const tiers[] = {"interpret",
                                                                                        "compile"};
    unsetenv("WICK_CC");
    double first[1001];
    for (size_t i = 0; i < COUNT_OF(sets) * COUNT_OF(tiers); i++) {
        setenv("WICK_CPU_ISA", sets[i / 2], 1);
        setenv("WICK_CPU_TIER", tiers[i % 2], 1);
        if (!harness_open("cpu")) continue;
        const DLTensor *x = EVALUATE("y = randn(n)", wick_int(COUNT_OF(first)));
        const DLTensor *y =
            EVALUATE("y = gelu(x) * tanh(x) + log(abs(x)).bfloat16() + x.amax()", T(x));
        if (i == 0) memcpy(first, values_of(y), sizeof first);
        assert_array(y, first);
        harness_free(NULL);
        harness_close(0);
    }
}

#define TIER_TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

static void forgotten_kernels_are_dropped_and_held_ones_are_not(void **state) {
    (void)state;
    assert_true(harness_open("cpu"));
    const DLTensor *x = VECTOR(DTYPE_F32, 0);
    wick_function *held = function_of("x += 0.5");
    assert_ok(wick_call(held, ARGS(T(x)), NULL));
    for (int i = 1; i <= 5000; i++) {
        char formula[32];
        wick_graph *graph;
        wick_function *once;
        assert_ok(wick_graph_parse(formula, sprintf(formula, "x.clamp_(min=%d)", i), &graph));
        assert_ok(wick_compile(graph, device, NULL, &once));
        assert_ok(wick_call(once, ARGS(T(x)), NULL));
        wick_function_destroy(once);
        wick_graph_destroy(graph);
    }
    assert_ok(wick_call(held, ARGS(T(x)), NULL));
    assert_values(x, 5000.5);
    size_t kept = 0;
    for (size_t bucket = 0; bucket < DEVICE_KERNEL_BUCKETS; bucket++)
        for (const kernel *each = device->kernels[bucket]; each; each = each->next) kept++;
    assert_in_range(kept, 1024, 3 * 1024);
    harness_free(NULL);
    harness_close(0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TIER_TEST(only_a_hot_kernel_is_compiled_and_only_once), TIER_TEST(no_compiler_is_needed),
        TIER_TEST(forgotten_kernels_are_dropped_and_held_ones_are_not),

        TIER_TEST(a_broken_compiler_is_not_asked_again),
        TIER_TEST(every_instruction_set_gives_the_same_pointwise_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
