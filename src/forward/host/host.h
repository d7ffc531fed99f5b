// The worker's end of forwarded CUDA calls.
//
// One thread submits them in order, and never waits for a stream. A second watches events, and
// tells the guest what has finished.
#pragma once

#include "forward/messages.h"

typedef struct host_terms {
    void *context;
    wick_status (*admit)(void *context);         // As CUDA starts.
    atomic_uint_least64_t *memory, *peak_memory; // Kept up to date, for others to read.
    uint64_t memory_limit;
} host_terms;

typedef struct host host;

// Fails if there is no GPU that a guest could use. Adds the driver's version to
// `answer`. It takes over the process's output, and lasts as long as the process.
wick_status host_create(channel *line, const host_terms *terms, text *answer, host **out);

// Finishes the frame, and answers it if asked. It fails only if the request was malformed.
wick_status host_serve(host *self, const frame *arrived);
