// The worker: a listener, and a process for each client that proves the secret.
#pragma once

#include "net/wire/secret.h"
#include "net/wire/sockets.h"

typedef struct worker_terms {
    size_t most_clients;
    uint64_t memory_limit; // For each. UINT64_MAX for none.
    int64_t patience;      // With a silent client.
    bool encrypts, refuses_guests;
    void (*log)(const char *format, ...) PRINTF_LIKE(1); // One line, of printable ASCII.
} worker_terms;

typedef struct worker worker;

// From here on, SIGTERM, SIGINT and SIGHUP are the worker's. The process must have one thread, and
// must not have started CUDA, since its children go on from a fork.
wick_status worker_create(const char *address, const secret *shared, const worker_terms *terms,
                          worker **out, endpoint *out_bound);
// Returns after one of those signals, once every client's process has ended.
wick_status worker_run(worker *self);
void worker_destroy(worker *self);
