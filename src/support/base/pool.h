// The process's threads for CPU kernels. wick_set_thread_count and wick_set_parallel_for govern it.
#pragma once

#include <stddef.h>

// Runs `work(context, index)` once for each index below `count`, and returns when all have
// finished. The caller works too, and indices are handed out in rising order. It cannot fail: with
// no threads to be had, or the pool busy with another caller, the caller does the work alone.
void pool_run(void (*work)(void *context, size_t index), void *context, size_t count);
