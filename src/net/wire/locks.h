// Taking a lock whose holder may be waiting for the network.
#pragma once

#include "support/base/clock.h"

#include <stdbool.h>

// Gives whether it was taken within that many nanoseconds, which may be 0.
static inline bool lock_within(pthread_mutex_t *lock, int64_t nanoseconds) {
    if (pthread_mutex_trylock(lock) == 0) return true;
    if (nanoseconds == 0) return false;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const int64_t until = now.tv_sec * SECOND + now.tv_nsec + nanoseconds;
    return pthread_mutex_timedlock(lock, &(struct timespec){until / SECOND, until % SECOND}) == 0;
}
