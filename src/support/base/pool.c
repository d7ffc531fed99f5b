// One job runs at a time, and all that a worker needs in order to claim an index is in one atomic
// word, the ticket. A job cannot end while a claimed index is unfinished, so a worker reads the job
// only after a claim. The caller therefore waits for the work and never for the workers: one that
// wakes late, as they do when cores are shared, finds nothing to claim and delays nobody.
#include "support/base/pool.h"

#include "support/base/processors.h"
#include "support/base/threads.h"

#include <fenv.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <wick/wick.h>

enum {
    MAX_THREADS = 1024,
    // Tens of microseconds. Longer spins starve the host program's own threads.
    SPINS_BEFORE_SLEEP = 1000,
    // From its lowest bits up, a ticket holds the next index, the end, and the workers allowed.
    INDEX_BITS = 24,
    MAX_BATCH = (1 << INDEX_BITS) - 1,
};

typedef struct settings {
    size_t thread_count; // 0 until the default is needed.
    wick_parallel_for *parallel_for;
    void *context;
} settings;

static pthread_once_t fork_handlers_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t settings_lock = PTHREAD_MUTEX_INITIALIZER;
static settings current;

static struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t ticket;
    void (*work)(void *context, size_t index);
    void *context;
    size_t first_index;

    _Alignas(CACHE_LINE) _Atomic uint32_t unfinished; // The caller sleeps on this.
    atomic_bool caller_sleeps;

    _Alignas(CACHE_LINE) _Atomic uint32_t epoch; // Idle workers sleep on this.
    _Atomic uint32_t sleepers;
    _Atomic uint32_t workers_wanted; // Workers beyond this number sleep on it.

    _Alignas(CACHE_LINE) atomic_bool busy;
    uint32_t workers_started;
} pool;

// ---- Waiting ----

// True if the word changed.
static bool spin_while_equal(_Atomic uint32_t *word, uint32_t value) {
    for (int spin = 0; spin < SPINS_BEFORE_SLEEP; spin++) {
        if (atomic_load_explicit(word, memory_order_relaxed) != value) return true;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
    }
    return false;
}

// ---- Working ----

// Workers are numbered from 1, and the caller is 0.
static void work_until_none_is_left(uint32_t worker) {
    uint32_t finished = 0;
    uint64_t ticket = atomic_load(&pool.ticket);
    for (;;) {
        const uint32_t next = ticket & MAX_BATCH, end = ticket >> INDEX_BITS & MAX_BATCH;
        if (next == end || worker > ticket >> 2 * INDEX_BITS) break;
        if (!atomic_compare_exchange_weak(&pool.ticket, &ticket, ticket + 1)) continue;
        pool.work(pool.context, pool.first_index + next);
        finished++;
        ticket = atomic_load(&pool.ticket);
    }
    if (finished > 0 && atomic_fetch_sub(&pool.unfinished, finished) == finished &&
        atomic_load(&pool.caller_sleeps))
        wake_sleepers(&pool.unfinished, 1);
}

static void *worker_main(void *number) {
    const uint32_t worker = (uintptr_t)number;
    // A thread inherits its creator's rounding and flush-to-zero modes, and would keep them for
    // good.
    fesetenv(FE_DFL_ENV);
    for (;;) {
        const uint32_t epoch = atomic_load(&pool.epoch);
        const uint32_t wanted = atomic_load(&pool.workers_wanted);
        if (worker > wanted) {
            sleep_while_equal(&pool.workers_wanted, wanted);
            continue;
        }
        work_until_none_is_left(worker);
        if (spin_while_equal(&pool.epoch, epoch)) continue;
        atomic_fetch_add(&pool.sleepers, 1);
        sleep_while_equal(&pool.epoch, epoch);
        atomic_fetch_sub(&pool.sleepers, 1);
    }
    return NULL;
}

// As many as the system allows.
static void start_workers(uint32_t count) {
    for (pthread_t thread; pool.workers_started < count; pool.workers_started++) {
        if (!thread_start(&thread, worker_main, (void *)(uintptr_t)(pool.workers_started + 1)))
            break;
        pthread_detach(thread);
    }
}

static void run_batch(uint32_t count, uint32_t workers) {
    const bool resized = atomic_load(&pool.workers_wanted) != workers;
    if (resized) {
        atomic_store(&pool.workers_wanted, workers);
        wake_sleepers(&pool.workers_wanted, INT_MAX);
    }
    const uint32_t useful = count - 1 < workers ? count - 1 : workers;
    if (pool.workers_started < useful) start_workers(useful);

    atomic_store(&pool.unfinished, count);
    atomic_store(&pool.ticket, ((uint64_t)workers << INDEX_BITS | count) << INDEX_BITS);
    atomic_fetch_add(&pool.epoch, 1);
    if (atomic_load(&pool.sleepers) > 0) wake_sleepers(&pool.epoch, resized ? INT_MAX : useful);

    work_until_none_is_left(0);
    for (uint32_t left; (left = atomic_load(&pool.unfinished)) > 0;) {
        if (spin_while_equal(&pool.unfinished, left)) continue;
        atomic_store(&pool.caller_sleeps, true);
        sleep_while_equal(&pool.unfinished, left);
        atomic_store(&pool.caller_sleeps, false);
    }
}

// ---- Settings ----

static void before_fork(void) {
    pthread_mutex_lock(&settings_lock);
}

static void unlock_settings(void) {
    pthread_mutex_unlock(&settings_lock);
}

// The child has none of the workers, and no part in a job that another thread was running.
static void after_fork_in_child(void) {
    memset(&pool, 0, sizeof pool);
    unlock_settings();
}

static void install_fork_handlers(void) {
    pthread_atfork(before_fork, unlock_settings, after_fork_in_child);
}

static void lock_settings(void) {
    pthread_once(&fork_handlers_once, install_fork_handlers);
    pthread_mutex_lock(&settings_lock);
}

static size_t default_thread_count(void) {
    const char *text = getenv("WICK_NUM_THREADS");
    char *end = NULL;
    const long count = text ? strtol(text, &end, 10) : 0;
    return count > 0 && *end == '\0' ? (size_t)count : processors_available();
}

static settings read_settings(void) {
    lock_settings();
    if (current.thread_count == 0) current.thread_count = default_thread_count();
    if (current.thread_count > MAX_THREADS) current.thread_count = MAX_THREADS;
    const settings copy = current;
    unlock_settings();
    return copy;
}

void wick_set_thread_count(size_t count) {
    lock_settings();
    current.thread_count = count;
    unlock_settings();
}

size_t wick_thread_count(void) {
    return read_settings().thread_count;
}

void wick_set_parallel_for(wick_parallel_for *parallel_for, void *context) {
    lock_settings();
    current.parallel_for = parallel_for;
    current.context = context;
    unlock_settings();
}

void pool_run(void (*work)(void *context, size_t index), void *context, size_t count) {
    const settings chosen = count > 1 ? read_settings() : (settings){.thread_count = 1};
    if (chosen.thread_count > 1 && chosen.parallel_for) {
        chosen.parallel_for(chosen.context, work, context, count);
    } else if (chosen.thread_count > 1 && !atomic_exchange(&pool.busy, true)) {
        pool.work = work;
        pool.context = context;
        for (size_t first = 0; first < count; first += MAX_BATCH) {
            pool.first_index = first;
            run_batch(count - first < MAX_BATCH ? count - first : MAX_BATCH,
                      chosen.thread_count - 1);
        }
        atomic_store(&pool.busy, false);
    } else {
        for (size_t index = 0; index < count; index++) work(context, index);
    }
}
