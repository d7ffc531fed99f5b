// Runs a block's threads as coroutines, each until it must wait for others.
#include "emulator.h"

#include <fenv.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, STACK_BYTES = 256 << 10, JUMP_WORDS = 5 };

typedef enum state { READY, AT_WARP, AT_BLOCK, RETURNED } state;

typedef struct thread {
    void *resume[JUMP_WORDS];
    char *stack;
    state state;
    unsigned mask;
    unsigned long long offer;
} thread;

static struct {
    emulated_block block;
    emulated_kernel *kernel;
    void **parameters;
    thread threads[MOST_THREADS];
    unsigned long long offers[MOST_THREADS];
    int votes;
    // Every other block runs its threads backwards, and every other launch its blocks, so that a
    // kernel which relies on their order goes wrong.
    bool threads_reversed, blocks_reversed;
    void *scheduler[JUMP_WORDS];
} running;

// The compiler's own jumps, since swapcontext makes a system call each time.
static __attribute__((noinline)) void jump(void **to) {
    __builtin_longjmp(to, 1);
}

static __attribute__((noinline)) void transfer(void **from, void **to) {
    if (!__builtin_setjmp(from)) jump(to);
}

static thread *own_thread(void) {
    return &running.threads[running.block.thread.x];
}

static void pause_as(state why) {
    own_thread()->state = why;
    transfer(own_thread()->resume, running.scheduler);
}

static const unsigned long long *meet_warp(unsigned mask, unsigned long long offer) {
    own_thread()->mask = mask;
    own_thread()->offer = offer;
    pause_as(AT_WARP);
    return running.offers + running.block.thread.x / WARP_LANES * WARP_LANES;
}

static int meet_block(int vote) {
    own_thread()->offer = vote != 0;
    pause_as(AT_BLOCK);
    return running.votes;
}

static void serve_blocks(void) {
    for (;;) {
        running.kernel(&running.block, running.parameters);
        pause_as(RETURNED);
    }
}

static __attribute__((noinline)) void start_thread(thread *fresh) {
    ucontext_t context;
    getcontext(&context);
    fresh->stack = malloc(STACK_BYTES);
    context.uc_stack = (stack_t){.ss_sp = fresh->stack, .ss_size = STACK_BYTES};
    makecontext(&context, serve_blocks, 0);
    setcontext(&context);
}

static __attribute__((noinline)) void run_thread(unsigned number) {
    running.block.thread.x = number;
    if (__builtin_setjmp(running.scheduler)) return;
    if (own_thread()->stack) jump(own_thread()->resume);
    start_thread(own_thread());
}

static unsigned in_order(unsigned number, unsigned count, bool is_reversed) {
    return is_reversed ? count - 1 - number : number;
}

static bool have_met(const thread *lanes, unsigned mask) {
    for (int lane = 0; lane < WARP_LANES; lane++) {
        const bool waits = lanes[lane].state == AT_WARP && lanes[lane].mask == mask;
        if (mask >> lane & 1 && !waits && lanes[lane].state != RETURNED) return false;
    }
    return true;
}

// Gives whether any lane can go on.
static bool release_lanes(unsigned first) {
    thread *lanes = running.threads + first;
    bool released = false;
    for (const thread *one = lanes; one < lanes + WARP_LANES; one++) {
        if (one->state != AT_WARP || !have_met(lanes, one->mask)) continue;
        for (int lane = 0; lane < WARP_LANES; lane++) {
            if (!(one->mask >> lane & 1)) continue;
            const bool has_returned = lanes[lane].state == RETURNED;
            running.offers[first + lane] = has_returned ? ~0ULL : lanes[lane].offer;
            if (!has_returned) lanes[lane].state = READY;
        }
        released = true;
    }
    return released;
}

static void run_warp(unsigned first) {
    do {
        for (unsigned lane = 0; lane < WARP_LANES; lane++) {
            const unsigned number = first + in_order(lane, WARP_LANES, running.threads_reversed);
            if (running.threads[number].state == READY) run_thread(number);
        }
    } while (release_lanes(first));
}

// Gives whether any thread was waiting.
static bool release_block(void) {
    bool released = false;
    running.votes = 0;
    for (thread *one = running.threads; one < running.threads + running.block.block_size.x; one++) {
        if (one->state == AT_WARP) {
            fprintf(stderr, "Thread %td of block %u waits for lanes that never come\n",
                    one - running.threads, running.block.block.x);
            abort();
        }
        if (one->state != AT_BLOCK) continue;
        running.votes += (int)one->offer;
        one->state = READY;
        released = true;
    }
    return released;
}

static void run_block(void) {
    const unsigned count = running.block.block_size.x, warps = count / WARP_LANES;
    running.threads_reversed = !running.threads_reversed;
    for (unsigned number = 0; number < count; number++) running.threads[number].state = READY;
    do {
        for (unsigned warp = 0; warp < warps; warp++)
            run_warp(in_order(warp, warps, running.threads_reversed) * WARP_LANES);
    } while (release_block());
}

void run_grid(emulated_kernel *kernel, void **parameters, unsigned blocks, unsigned threads) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    // A GPU keeps denormals, whatever mode the calling thread is in.
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    running.kernel = kernel;
    running.parameters = parameters;
    running.block = (emulated_block){.block_size = {threads, 1, 1},
                                     .grid_size = {blocks, 1, 1},
                                     .meet_warp = meet_warp,
                                     .meet_block = meet_block};
    running.blocks_reversed = !running.blocks_reversed;
    for (unsigned block = 0; block < blocks; block++) {
        running.block.block.x = in_order(block, blocks, running.blocks_reversed);
        run_block();
    }
    fesetenv(&callers);
    pthread_mutex_unlock(&lock);
}
