// CUPTI's records of the GPU's work, as far as either end reads them. Their structs grow at the end
// from one version to the next, so these places hold for all. A test holds them to CUPTI's header.
#pragma once

#include "forward/codes.h"

#include <stddef.h>
#include <stdint.h>

enum { RECORD_START = 16, RECORD_END = 24, MOST_RECORD_BYTES = 320 };

// A kernel's has pointers, and times that are not taken.
enum {
    KERNEL_COMPLETED = 32,
    KERNEL_NAME = 104,
    KERNEL_QUEUED = 120,
    KERNEL_SUBMITTED = 128,
    KERNEL_POLICY = 160
};

enum { COPY_CORRELATION = 44, PEER_COPY_CORRELATION = 60, KERNEL_CORRELATION = 92 };

// Where a record of that kind has its correlation id, or 0 if it is not of the GPU's work.
static inline size_t correlation_place(uint32_t kind) {
    switch (kind) {
    case ACTIVITY_COPY:
    case ACTIVITY_FILL: return COPY_CORRELATION;
    case ACTIVITY_PEER_COPY: return PEER_COPY_CORRELATION;
    case ACTIVITY_SERIAL_KERNEL:
    case ACTIVITY_KERNEL: return KERNEL_CORRELATION;
    default: return 0;
    }
}

static inline bool is_kernel_record(uint32_t kind) {
    return kind == ACTIVITY_KERNEL || kind == ACTIVITY_SERIAL_KERNEL;
}

typedef struct call_record {
    uint32_t kind, callback;
    uint64_t start, end;
    uint32_t process, thread, correlation, status;
} call_record;

// It ties the call that follows it to an id of the profiler's own.
typedef struct external_record {
    uint32_t kind, stack;
    uint64_t id;
    uint32_t correlation, unused;
} external_record;
