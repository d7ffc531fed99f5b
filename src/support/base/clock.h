// This machine's steady clock.
#pragma once

#include <pthread.h>
#include <stdint.h>
#include <time.h>

#define MILLISECOND ((int64_t)1000000)
#define SECOND (1000 * MILLISECOND)

static inline int64_t now_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

// As pthread_cond_wait, for at most that long.
static inline void wait_briefly(pthread_cond_t *change, pthread_mutex_t *lock,
                                int64_t nanoseconds) {
    const int64_t until = now_nanoseconds() + nanoseconds;
    pthread_cond_clockwait(change, lock, CLOCK_MONOTONIC,
                           &(struct timespec){until / SECOND, until % SECOND});
}
