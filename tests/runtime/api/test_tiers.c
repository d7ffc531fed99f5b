// When the CPU compiles, and that it works when it cannot.
#include "runtime/api/harness.h"
#include "runtime/cpu/tiers.h"
#include "support/base/clock.h"

#include <glob.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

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
           mkdir(path_of("tmp"), 0700) || setenv("TMPDIR", path_of("tmp"), 1) ||
           unsetenv("WICK_CPU_ISA");
}

static int tear_down(void **state) {
    harness_free(state);
    unsetenv("TMPDIR");
    return remove_temporary_folder(state);
}

#define AWAIT(condition)                                                                           \
    for (int naps_ = 0; !(condition); naps_++) {                                                   \
        assert_true(naps_ < 12000);                                                                \
        usleep(10000);                                                                             \
    }

static bool exists(const char *pattern) {
    glob_t found;
    const bool any = glob(path_of(pattern), 0, NULL, &found) == 0;
    globfree(&found);
    return any;
}

// It does nothing until the gate opens, and has a child and a temporary file, as gcc has.
static void set_gated_compiler(void) {
    set_compiler("touch \"$TMPDIR/scrap\"; (for i in $(seq 1200); do\n"
                 "[ -e \"$0.gate\" ] && break; sleep 0.1; done) &\n"
                 "echo $! > \"$0.new\"; mv \"$0.new\" \"$0.child\"; wait; exec cc \"$@\"");
}

static void open_gate(void) {
    fclose(fopen(path_of("compiler.gate"), "w"));
}

// An orphan may stay a zombie, where nothing reaps them.
static bool compilers_child_is_alive(void) {
    char number[32] = "", path[64], line[256] = "";
    FILE *file = fopen(path_of("compiler.child"), "r");
    assert_non_null(fgets(number, sizeof number, file));
    fclose(file);
    snprintf(path, sizeof path, "/proc/%ld/stat", strtol(number, NULL, 10));
    if (!(file = fopen(path, "r"))) return false;
    const bool is_alive = fgets(line, sizeof line, file) && !strstr(line, ") Z");
    fclose(file);
    return is_alive;
}

enum { FEW = 3, MANY = 400 };

typedef struct counter {
    const DLTensor *x;
    wick_function *step;
    int calls;
} counter;

static counter new_counter(void) {
    return (counter){FILLED(DTYPE_F32, SHAPE(1 << 20), 0),
                     function_of("x.copy_(((x + 1) * 3 + 3) / 3 - 1)"), 0};
}

static void count(counter *own, int calls) {
    for (int i = 0; i < calls; i++) assert_ok(wick_call(own->step, ARGS(T(own->x)), NULL));
    own->calls += calls;
}

// Of the device's only kernel.
static const cpu_kernel *code_of_device(void) {
    size_t bucket = 0;
    while (!device->kernels[bucket]) bucket++;
    return device->kernels[bucket]->loaded;
}

static bool counts_with_order_settled(counter *own) {
    count(own, 1);
    return !code_of_device()->orders[0];
}

static void close_device(void) {
    harness_free(NULL);
    harness_close(0);
}

// On a device of its own, which has loaded nothing. Gives whether its kernel ended up compiled.
static bool count_up(int calls) {
    assert_true(harness_open("cpu"));
    counter own = new_counter();
    count(&own, calls);
    AWAIT(counts_with_order_settled(&own));
    assert_values(own.x, own.calls);
    const bool is_compiled = code_of_device()->is_compiled;
    close_device();
    return is_compiled;
}

static void only_a_hot_kernel_is_compiled_and_only_once(void **state) {
    (void)state;
    set_compiler("exec cc \"$@\"");
    assert_false(count_up(FEW));
    assert_int_equal(compiler_runs(), 0);
    assert_true(count_up(MANY));
    const long runs = compiler_runs();
    assert_in_range(runs, 1, 2); // The second is for a compiler that refuses gcc's flags.
    assert_true(count_up(MANY));
    assert_int_equal(compiler_runs(), runs);
    assert_false(exists("tmp/*"));
}

static counter start_compiling(void) {
    assert_true(harness_open("cpu"));
    counter own = new_counter();
    count(&own, MANY);
    AWAIT(exists("compiler.child"));
    return own;
}

static void *count_until_compiled(void *own) {
    while (!code_of_device()->is_compiled && ((counter *)own)->calls < 1 << 20) count(own, 1);
    count(own, FEW);
    return NULL;
}

static void callers_go_on_while_the_compiler_runs(void **state) {
    (void)state;
    set_gated_compiler();
    counter counters[3] = {start_compiling(), new_counter(), new_counter()};
    pthread_t threads[COUNT_OF(counters)];
    for (size_t i = 0; i < COUNT_OF(counters); i++) count(&counters[i], FEW);
    assert_false(code_of_device()->is_compiled);
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, count_until_compiled, &counters[i]), 0);
    open_gate();
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        pthread_join(threads[i], NULL);
        assert_values(counters[i].x, counters[i].calls);
    }
    assert_true(code_of_device()->is_compiled);
    assert_in_range(compiler_runs(), 1, 2);
    close_device();
}

static void a_closed_devices_kernel_still_reaches_the_cache(void **state) {
    (void)state;
    set_gated_compiler();
    start_compiling();
    close_device();
    open_gate();
    AWAIT(exists("cache/*.wick"));
    const long runs = compiler_runs();
    assert_true(count_up(MANY));
    assert_int_equal(compiler_runs(), runs);
    // Orders are fulfilled in turn, so after this one the first has let go of the folder.
    set_compiler("exit 1");
    assert_false(count_up(MANY));
}

static void a_forked_child_has_the_kernel_compiled_for_itself(void **state) {
    (void)state;
#ifdef __SANITIZE_THREAD__
    skip(); // ThreadSanitizer refuses new threads after a fork.
#endif
    set_gated_compiler();
    counter own = start_compiling();
    const pid_t child = fork();
    if (child == 0) {
        count(&own, 1);
        open_gate();
        count_until_compiled(&own);
        orders_finish();
        _exit(!code_of_device()->is_compiled || values_of(own.x)[0] != own.calls);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    AWAIT(counts_with_order_settled(&own));
    assert_true(code_of_device()->is_compiled);
    close_device();
}

// The body of a program that ends in that way while its kernel is being compiled.
static int end_while_compiling(const char *how) {
    start_compiling();
    close_device();
    if (strcmp(how, "signal") == 0) raise(SIGKILL);
    if (strcmp(how, "_exit") == 0) _exit(0);
    return 0;
}

static void run_program(const char *how) {
    unlink(path_of("compiler.child"));
    char *const words[] = {"/proc/self/exe", (char *)folder, (char *)how, NULL};
    pid_t child;
    int status;
    assert_int_equal(posix_spawn(&child, words[0], NULL, NULL, words, environ), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, strcmp(how, "signal") == 0 ? SIGKILL : 0);
}

static void no_end_of_a_program_leaves_a_process_or_a_file(void **state) {
    (void)state;
    static const char *const endings[] = {"exit", "_exit", "signal"};
    set_gated_compiler();
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        run_program(endings[i]);
        AWAIT(!compilers_child_is_alive() && !exists("tmp/*"));
    }
    assert_false(exists("compiler.gate"));
}

static void short_programs_fill_the_cache_in_the_end(void **state) {
    (void)state;
    set_compiler("touch \"$0.child\"; sleep 1.2; cc \"$@\" && touch \"$0.done\"");
    for (int programs = 0; !exists("compiler.done"); programs++) {
        assert_true(programs < 6);
        run_program("exit");
    }
    const long runs = compiler_runs();
    assert_true(count_up(MANY));
    assert_int_equal(compiler_runs(), runs);
}

static void no_compiler_is_needed(void **state) {
    (void)state;
    setenv("WICK_CC", path_of("absent"), 1);
    assert_false(count_up(MANY));
    setenv("WICK_CPU_TIER", "compile", 1);
    assert_true(harness_open("cpu"));
    assert_fails(CALL("x += 1", T(VECTOR(DTYPE_F32, 1))), WICK_UNAVAILABLE, "no C compiler");
    harness_free(NULL);
    harness_close(0);
}

static void a_broken_compiler_is_not_asked_again(void **state) {
    (void)state;
    set_compiler("exit 1");
    assert_false(count_up(MANY));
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

enum { HALF_PATTERNS = 1 << 16, HALF_COUNT = HALF_PATTERNS + 5 };

// Every value of a half, in an order of its own for each odd `stride`.
static DLTensor *every_half(dtype type, unsigned stride) {
    DLTensor *made = FILLED(type, SHAPE(HALF_COUNT), 0);
    for (unsigned i = 0; i < HALF_COUNT; i++) ((uint16_t *)made->data)[i] = (uint16_t)(i * stride);
    return made;
}

// Compiled code leaves out roundings that it can show to change nothing, NaNs included.
static void both_tiers_round_halves_to_the_same_bits(void **state) {
    (void)state;
    static const char *const sets[] = {"portable", "avx2", "avx512"};
    static const char *const formulas[] = {
        "p *= s; m.mul_(0.75).add_(g); p -= m / sqrt(abs(g)); m.mul_(s); return",
        "p += g; p.stochastic_round_(3); m *= s; m.stochastic_round_(3); return",
        "p += g; p.stochastic_round_(3); m *= s; m.stochastic_round_(3); return"};
    static const dtype types[] = {DTYPE_BF16, DTYPE_BF16, DTYPE_F16};
    const union {
        uint64_t bits;
        double real;
    } numbers[] = {{.real = 1.5}, {.real = 1 + 0x1p-8}, {.bits = INT64_MAX}};
    unsetenv("WICK_CC");
    static uint16_t interpreted[COUNT_OF(formulas)][COUNT_OF(numbers)][2][HALF_COUNT];
    for (size_t i = 0; i < 2 * COUNT_OF(sets); i++) {
        setenv("WICK_CPU_ISA", sets[i / 2], 1);
        setenv("WICK_CPU_TIER", i % 2 ? "compile" : "interpret", 1);
        if (!harness_open("cpu")) continue;
        for (size_t j = 0; j < COUNT_OF(formulas) * COUNT_OF(numbers); j++) {
            const size_t which = j / COUNT_OF(numbers), number = j % COUNT_OF(numbers);
            DLTensor *p = every_half(types[which], 1), *m = every_half(types[which], 3);
            const DLTensor *g = every_half(types[which], 40503);
            const wick_arg s = wick_float(numbers[number].real);
            assert_ok(which == 0 ? CALL(formulas[0], T(p), s, T(m), T(g))
                                 : CALL(formulas[which], T(p), T(g), T(m), s));
            for (int k = 0; k < 2; k++) {
                uint16_t *kept = interpreted[which][number][k];
                if (i % 2 == 0) memcpy(kept, (k ? m : p)->data, HALF_COUNT * sizeof *kept);
                assert_memory_equal((k ? m : p)->data, kept, HALF_COUNT * sizeof *kept);
            }
        }
        harness_free(NULL);
        harness_close(0);
    }
}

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
    for (size_t chain = 0; chain < DEVICE_KERNEL_CHAINS; chain++)
        for (const kernel *each = device->kernels[chain]; each; each = each->next) kept++;
    assert_in_range(kept, 1024, 3 * 1024);
    harness_free(NULL);
    harness_close(0);
}

int main(int argc, char **argv) {
    if (argc == 3) {
        folder = argv[1];
        return end_while_compiling(argv[2]);
    }
    const struct CMUnitTest tests[] = {
        TIER_TEST(only_a_hot_kernel_is_compiled_and_only_once),
        TIER_TEST(no_compiler_is_needed),
        TIER_TEST(forgotten_kernels_are_dropped_and_held_ones_are_not),
        TIER_TEST(callers_go_on_while_the_compiler_runs),
        TIER_TEST(a_closed_devices_kernel_still_reaches_the_cache),
        TIER_TEST(a_forked_child_has_the_kernel_compiled_for_itself),
        TIER_TEST(no_end_of_a_program_leaves_a_process_or_a_file),
        TIER_TEST(short_programs_fill_the_cache_in_the_end),
        TIER_TEST(a_broken_compiler_is_not_asked_again),
        TIER_TEST(both_tiers_round_halves_to_the_same_bits),
        TIER_TEST(every_instruction_set_gives_the_same_pointwise_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
