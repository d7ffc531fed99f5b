// Fails each allocation in turn, from opening a device to reading a result. Each attempt must give
// the right values or WICK_NO_MEMORY, and under ASan must leak nothing.
#include "harness.h"

#include <stdlib.h>
#include <string.h>

static _Thread_local long countdown; // The allocation that brings it to 0 fails.

static bool must_fail(void) {
    return countdown > 0 && --countdown == 0;
}

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names.
#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return must_fail() ? NULL : __real_##name arguments;                                       \
    }
WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, (void *old, size_t size), (old, size))
WRAP(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
WRAP(char *, strdup, (const char *string), (string))
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

enum { LIST_LENGTH = 40, ROWS = 2, COLUMNS = 4 };

typedef struct trial {
    const char *source;
    float first; // Of the first result, when every element is 2.
} trial;

typedef struct attempt {
    wick_device *opened;
    wick_graph *graph;
    wick_function *function;
    wick_results *results;
} attempt;

static wick_status evaluate(attempt *own, const wick_arg *list, float *out) {
    TRY(wick_evaluate(own->function, list, 1, NULL, &own->results));
    *out = *(float *)wick_results_get(own->results, 0).tensors->data;
    return WICK_OK;
}

static wick_status go(attempt *own, const char *source, const wick_arg *list, float *out) {
    TRY(wick_device_open("cpu", &own->opened));
    TRY(wick_graph_parse(source, strlen(source), &own->graph));
    TRY(wick_compile(own->graph, own->opened, NULL, &own->function));
    const wick_status status = evaluate(own, list, out);
    // A function that has met a failure must still work.
    if (status == WICK_NO_MEMORY) assert_ok(evaluate(own, list, out));
    return status == WICK_NO_MEMORY ? WICK_OK : status;
}

static void fail_each_allocation(void **state) {
    const trial *wanted = *state;
    float data[ROWS * COLUMNS] = {2, 2, 2, 2, 2, 2, 2, 2};
    int64_t size[] = {ROWS, COLUMNS};
    DLTensor tensors[LIST_LENGTH];
    for (size_t i = 0; i < LIST_LENGTH; i++)
        tensors[i] = (DLTensor){data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, size, NULL, 0};
    const wick_arg list = wick_tensors(tensors, LIST_LENGTH);
    long victim = 0;
    for (bool has_failed = true; has_failed;) {
        attempt own = {0};
        float got = 0;
        countdown = ++victim;
        const wick_status status = go(&own, wanted->source, &list, &got);
        has_failed = countdown == 0;
        countdown = 0;
        if (status == WICK_OK) assert_true(got == wanted->first);
        if (status != WICK_OK) assert_fails(status, WICK_NO_MEMORY, "");
        wick_results_destroy(own.results), wick_function_destroy(own.function);
        wick_graph_destroy(own.graph), wick_device_close(own.opened);
    }
    assert_true(victim > 10);
}

int main(void) {
    static trial trials[] = {
        {"y = x * 3 + 1", 7},
        {"y = softmax(cat([x, x + 0], -1), -1) * total(x)", 80},
        {"graph(%x : Tensor):\n  %y : Tensor = aten::mul(%x, %x)\n  return (%y)\n", 4},
    };
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(fail_each_allocation, &trials[0]),
        cmocka_unit_test_prestate(fail_each_allocation, &trials[1]),
        cmocka_unit_test_prestate(fail_each_allocation, &trials[2]),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
