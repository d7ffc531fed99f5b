#include "runtime/api/harness.h"

#include <pthread.h>

enum { THREADS = 6, ROUNDS = 60, LIST_LENGTH = 20 };

typedef struct caller {
    pthread_t thread;
    wick_function *function;
    DLTensor list[LIST_LENGTH];
    wick_status status;
} caller;

static void *call_repeatedly(void *context) {
    caller *own = context;
    for (int round = 0; round < ROUNDS && own->status == WICK_OK; round++)
        own->status = wick_call(
            own->function, ARGS(wick_tensors(own->list, LIST_LENGTH), wick_int(round % 2)), NULL);
    return NULL;
}

// They race to compile it, and pass its bindings and their workspaces among themselves.
static void many_threads_share_one_function(void **state) {
    (void)state;
    wick_function *function = function_of("x.copy_(total_max(x) + step)");
    caller *callers = harness_alloc(THREADS, sizeof *callers);
    for (int t = 0; t < THREADS; t++) {
        callers[t].function = function;
        for (int i = 0; i < LIST_LENGTH; i++)
            callers[t].list[i] = *FILLED(DTYPE_F32, SHAPE(3000 + t % 2 + i), 100 * t + i);
    }
    for (int t = 0; t < THREADS; t++)
        assert_int_equal(pthread_create(&callers[t].thread, NULL, call_repeatedly, &callers[t]), 0);
    for (int t = 0; t < THREADS; t++) pthread_join(callers[t].thread, NULL);
    for (int t = 0; t < THREADS; t++) {
        assert_int_equal(callers[t].status, WICK_OK);
        for (int i = 0; i < LIST_LENGTH; i++)
            assert_values(&callers[t].list[i], 100 * t + LIST_LENGTH - 1 + ROUNDS / 2.0);
    }
    assert_int_equal(new_compiles(), 1);
}

static void a_long_sum_does_not_depend_on_the_thread_count(void **state) {
    (void)state;
    const DLTensor *x = EVALUATE("y = randn(n, dtype=float64)", wick_int(1000003));
    wick_set_thread_count(1);
    const double alone = values_of(EVALUATE("y = x.sum() + total(x * x)", T(x)))[0];
    wick_set_thread_count(5);
    for (int i = 0; i < 5; i++) assert_values(EVALUATE("y = x.sum() + total(x * x)", T(x)), alone);
    wick_set_thread_count(0);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(many_threads_share_one_function),
                                       TEST(a_long_sum_does_not_depend_on_the_thread_count)};
    return RUN_ON_DEVICE(NULL, tests);
}
