#include "support/base/pool.h"
#include "support/base/processors.h"
#include "testing.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, MAX_COUNT = 500 };

static int restore_defaults(void **state) {
    (void)state;
    unsetenv("WICK_NUM_THREADS");
    wick_set_thread_count(0);
    wick_set_parallel_for(NULL, NULL);
    return 0;
}

static void visit(void *visits, size_t index) {
    ((int *)visits)[index]++;
}

static bool visits_each_index_once(size_t count) {
    int visits[MAX_COUNT + 1] = {0};
    pool_run(visit, visits, count);
    for (size_t index = 0; index <= MAX_COUNT; index++)
        if (visits[index] != (index < count)) return false;
    return true;
}

// Each index waits for all the others, so a meeting ends only if each has a thread of its own.
typedef struct meeting {
    pthread_barrier_t barrier;
    pthread_t threads[THREADS];
    bool blocks_signals[THREADS];
    int rounding[THREADS];
} meeting;

static void attend(void *context, size_t index) {
    meeting *met = context;
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    met->threads[index] = pthread_self();
    met->blocks_signals[index] = sigismember(&blocked, SIGINT) && sigismember(&blocked, SIGCHLD);
    met->rounding[index] = fegetround();
    pthread_barrier_wait(&met->barrier);
}

static void hold_meeting(meeting *met) {
    wick_set_thread_count(THREADS);
    pthread_barrier_init(&met->barrier, NULL, THREADS);
    pool_run(attend, met, THREADS);
    pthread_barrier_destroy(&met->barrier);
}

// This one runs first, so that it is what starts the workers.
static void workers_inherit_neither_signals_nor_rounding(void **state) {
    (void)state;
    meeting met;
    fesetround(FE_UPWARD);
    hold_meeting(&met);
    fesetround(FE_TONEAREST);
    int callers = 0;
    for (int index = 0; index < THREADS; index++) {
        const bool is_caller = pthread_equal(met.threads[index], pthread_self());
        callers += is_caller;
        assert_int_equal(met.blocks_signals[index], !is_caller);
        assert_int_equal(met.rounding[index], is_caller ? FE_UPWARD : FE_TONEAREST);
    }
    assert_int_equal(callers, 1);
}

static void every_index_runs_once(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 3000; round++) {
        if (round % 100 == 0) wick_set_thread_count(1 + next_random(&seed) % 6);
        assert_true(visits_each_index_once(next_random(&seed) % (round % 2 ? 5 : MAX_COUNT)));
    }
}

static void note_thread(void *threads, size_t index) {
    ((pthread_t *)threads)[index] = pthread_self();
    sched_yield();
}

static void a_lower_count_is_obeyed_and_can_rise_again(void **state) {
    (void)state;
    meeting met;
    for (int limit = 1; limit < THREADS; limit++) {
        hold_meeting(&met);
        wick_set_thread_count(limit);
        pthread_t threads[MAX_COUNT];
        pool_run(note_thread, threads, MAX_COUNT);
        int distinct = 0;
        for (int index = 0; index < MAX_COUNT; index++) {
            int first = 0;
            while (!pthread_equal(threads[first], threads[index])) first++;
            distinct += first == index;
        }
        assert_in_range(distinct, 1, limit);
    }
}

static void run_inner_job(void *successes, size_t index) {
    ((bool *)successes)[index] = visits_each_index_once(MAX_COUNT);
}

static void *call_repeatedly(void *out_success) {
    bool success = true;
    for (int round = 0; round < 200; round++) {
        bool inner[3];
        pool_run(run_inner_job, inner, 3);
        success &= inner[0] && inner[1] && inner[2];
    }
    *(bool *)out_success = success;
    return NULL;
}

static void nested_and_concurrent_callers_all_finish(void **state) {
    (void)state;
    wick_set_thread_count(THREADS);
    pthread_t callers[3];
    bool successes[3];
    for (int index = 0; index < 3; index++)
        assert_int_equal(pthread_create(&callers[index], NULL, call_repeatedly, &successes[index]),
                         0);
    for (int index = 0; index < 3; index++) pthread_join(callers[index], NULL);
    assert_true(successes[0] && successes[1] && successes[2]);
}

static void add_index(void *sum, size_t index) {
    if (index % 4096 == 0) atomic_fetch_add((_Atomic uint64_t *)sum, index);
}

static void a_count_too_big_for_one_ticket_is_split(void **state) {
    (void)state;
    wick_set_thread_count(2);
    _Atomic uint64_t sum = 0;
    pool_run(add_index, (void *)&sum, 4097 * 4096 + 1);
    assert_int_equal(sum, (uint64_t)4096 * 4097 * 4098 / 2);
}

static void a_forked_child_starts_its_own_workers(void **state) {
    (void)state;
#ifdef __SANITIZE_THREAD__
    skip(); // ThreadSanitizer refuses new threads after a fork.
#endif
    meeting met;
    hold_meeting(&met);
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        hold_meeting(&met);
        _exit(visits_each_index_once(MAX_COUNT) ? 0 : 1);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    hold_meeting(&met);
}

static void counting_parallel_for(void *calls, void (*work)(void *, size_t), void *context,
                                  size_t count) {
    ++*(int *)calls;
    while (count > 0) work(context, --count);
}

static void the_host_can_lend_its_threads(void **state) {
    (void)state;
    int calls = 0;
    wick_set_thread_count(THREADS);
    wick_set_parallel_for(counting_parallel_for, &calls);
    assert_true(visits_each_index_once(10));
    assert_true(visits_each_index_once(1));
    wick_set_parallel_for(NULL, NULL);
    assert_true(visits_each_index_once(10));
    assert_int_equal(calls, 1);
}

static size_t count_with_variable(const char *value) {
    setenv("WICK_NUM_THREADS", value, 1);
    wick_set_thread_count(0);
    return wick_thread_count();
}

static void the_default_comes_from_the_environment(void **state) {
    (void)state;
    assert_int_equal(count_with_variable("37"), 37);
    wick_set_thread_count(5);
    assert_int_equal(wick_thread_count(), 5);
    assert_int_equal(count_with_variable("99999999999999999999"), 1024);
    const char *const nonsense[] = {"", "0", "-37", "37 threads"};
    for (int index = 0; index < 4; index++)
        assert_int_equal(count_with_variable(nonsense[index]), processors_available());
}

int main(void) {
#define TEST(name) cmocka_unit_test_teardown(name, restore_defaults)
    const struct CMUnitTest tests[] = {
        TEST(workers_inherit_neither_signals_nor_rounding),
        TEST(every_index_runs_once),
        TEST(a_lower_count_is_obeyed_and_can_rise_again),
        TEST(nested_and_concurrent_callers_all_finish),
        TEST(a_count_too_big_for_one_ticket_is_split),
        TEST(a_forked_child_starts_its_own_workers),
        TEST(the_host_can_lend_its_threads),
        TEST(the_default_comes_from_the_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
