#include "runtime/cpu/background.h"

#include "support/base/clock.h"
#include "support/base/threads.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// An exit waits this long. Each time that was not enough for a kernel, the next waits twice as long
// for it, until it is taken to hang the compiler.
#define FIRST_GRACE SECOND
enum { MOST_ABANDONMENTS = 6 };

// One that is lost, to a fork or an exit, may be placed again.
typedef enum order_state { ORDER_PENDING, ORDER_READY, ORDER_FAILED, ORDER_LOST } order_state;

struct order {
    compilation work;
    cache_key key;
    cache_folder cache; // The thread must not read the environment, which the program may change.
    bool has_cache;
    uint8_t abandonments; // By earlier processes.
    text image;
    _Atomic order_state state;
    atomic_int holders; // The kernel, and the queue.
    order *next;
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t finished; // Some order has.
    order *first, *last;     // The first is being compiled.
    pthread_t thread;
    bool has_thread; // To join. It runs while there is a first order.
    bool is_closing, is_stopping;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .finished = PTHREAD_COND_INITIALIZER};

void order_release(order *placed) {
    if (!placed || --placed->holders > 0) return;
    text_release(&placed->image);
    arena_release(&placed->work.memory);
    free(placed);
}

wick_status order_collect(order **placed, void **out_library) {
    order *own = *placed;
    const order_state state = own->state;
    if (state == ORDER_PENDING) return WICK_OK;
    wick_status status = WICK_OK;
    if (state == ORDER_FAILED) status = FAIL(WICK_DEVICE_FAULT, "the compiler failed");
    if (state == ORDER_READY)
        status = compiler_load_image(own->image.data, own->image.length, out_library);
    order_release(own);
    *placed = NULL;
    return status;
}

// ---- With the lock ----

static void settle_first(order_state state) {
    order *done = queue.first;
    queue.first = done->next;
    lifeline_close(&done->work.lifeline);
    if (done->has_cache) close(done->cache.descriptor);
    done->state = state;
    order_release(done);
}

static order_state fulfil(order *next) {
    const bool is_wanted = next->holders > 1 || next->has_cache;
    if (queue.is_stopping || !is_wanted) return ORDER_LOST;
    if (lifeline_open(&next->work.lifeline) != WICK_OK) return ORDER_FAILED;
    pthread_mutex_unlock(&queue.lock);
    const bool is_made = compiler_run(&next->work, &next->image) == WICK_OK;
    if (is_made && next->has_cache)
        cache_put_into(&next->cache, &next->key, next->image.data, next->image.length);
    pthread_mutex_lock(&queue.lock);
    return is_made ? ORDER_READY : ORDER_FAILED;
}

static void *work_through_queue(void *unused) {
    pthread_mutex_lock(&queue.lock);
    while (queue.first) {
        settle_first(fulfil(queue.first));
        pthread_cond_broadcast(&queue.finished);
    }
    pthread_mutex_unlock(&queue.lock);
    return unused;
}

// The queue is empty, so the thread has let go of the lock for good.
static void join_thread(void) {
    if (queue.has_thread) pthread_join(queue.thread, NULL);
    queue.has_thread = false;
}

static bool enqueue(order *fresh) {
    if (queue.is_closing) return false;
    if (queue.first) {
        queue.last->next = fresh;
    } else {
        join_thread();
        queue.has_thread = thread_start(&queue.thread, work_through_queue, NULL);
        if (!queue.has_thread) return false;
        queue.first = fresh;
    }
    queue.last = fresh;
    fresh->holders++;
    return true;
}

// ---- Exits and forks ----

static cache_key key_of_abandonments(const order *of) {
    return cache_key_of_bytes(of->key.bytes, sizeof of->key.bytes);
}

static uint8_t count_abandonments(const order *of) {
    const cache_key key = key_of_abandonments(of);
    void *note;
    size_t size;
    const uint8_t count = cache_get(&key, &note, &size) ? *(uint8_t *)note : 0;
    free(note);
    return count;
}

static void wait_for_orders(void) {
    order *first = queue.first;
    if (!first || !first->has_cache || first->abandonments >= MOST_ABANDONMENTS) return;
    first->holders++;
    const int64_t deadline = now_nanoseconds() + (FIRST_GRACE << first->abandonments);
    for (int64_t left; queue.first && (left = deadline - now_nanoseconds()) > 0;)
        wait_briefly(&queue.finished, &queue.lock, left);
    if (queue.first == first) {
        const cache_key key = key_of_abandonments(first);
        cache_put_into(&first->cache, &key, &(uint8_t){first->abandonments + 1}, 1);
    }
    order_release(first);
}

void orders_finish(void) {
    pthread_mutex_lock(&queue.lock);
    queue.is_closing = true;
    wait_for_orders();
    queue.is_stopping = true;
    if (queue.first) lifeline_cut(&queue.first->work.lifeline);
    while (queue.first) pthread_cond_wait(&queue.finished, &queue.lock);
    join_thread();
    pthread_mutex_unlock(&queue.lock);
}

static void lock_queue(void) {
    pthread_mutex_lock(&queue.lock);
}

static void unlock_queue(void) {
    pthread_mutex_unlock(&queue.lock);
}

// The compiler is the parent's, and the thread may have been halfway through growing the image.
static void after_fork_in_child(void) {
    if (queue.first) queue.first->image = (text){0};
    while (queue.first) settle_first(ORDER_LOST);
    queue.has_thread = queue.is_closing = queue.is_stopping = false;
    pthread_cond_init(&queue.finished, NULL);
    unlock_queue();
}

static void install_handlers(void) {
    pthread_atfork(lock_queue, unlock_queue, after_fork_in_child);
    atexit(orders_finish);
}

// ---- Placing ----

static void copy_what_is_needed(void *context) {
    compilation *work = context;
    work->cc = arena_copy(&work->memory, work->cc, 1, sizeof *work->cc);
    work->source = arena_string(&work->memory, work->source, strlen(work->source));
    compilation_capture_environment(work);
}

static wick_status place(order *fresh) {
    static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;
    pthread_once(&handlers_once, install_handlers);
    TRY(arena_try(&fresh->work.memory, copy_what_is_needed, &fresh->work));
    fresh->abandonments = count_abandonments(fresh);
    fresh->has_cache = cache_folder_open(&fresh->cache, true);
    lock_queue();
    const bool is_placed = enqueue(fresh);
    unlock_queue();
    if (is_placed) return WICK_OK;
    if (fresh->has_cache) close(fresh->cache.descriptor);
    return FAIL(WICK_UNAVAILABLE, "there is no thread to compile on");
}

wick_status order_place(const compiler *cc, const char *flags, const char *source, order **out) {
    order *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return FAIL_NO_MEMORY();
    fresh->work = (compilation){.cc = cc, .flags = flags, .source = source};
    fresh->key = compiler_key(cc, flags, source);
    fresh->holders = 1;
    const wick_status status = place(fresh);
    if (status == WICK_OK)
        *out = fresh;
    else
        order_release(fresh);
    return status;
}
