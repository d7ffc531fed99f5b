// A worker on loopback that ends with this process, for tests and benchmarks.
#pragma once

#include "tools/worker/services.h"

#include <sys/types.h>

typedef struct private_worker {
    pid_t id;
    char name[96]; // wick://HOST:PORT
} private_worker;

// It forks, so the process must have no other thread yet, and no CUDA. If WICK_TOKEN is unset, this
// sets it to a new secret. It has all the services. With `options` NULL, there are no limits and no
// log.
wick_status private_worker_start(const worker_options *options, private_worker *out);
void private_worker_stop(const private_worker *own);

static inline void log_nothing(const char *format, ...) {
    (void)format;
}
