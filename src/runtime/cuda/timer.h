// Times kernels for the profile, between two events of their stream.
#pragma once

#include "support/nvidia/driver.h"
#include "support/profile/span.h"

#include <pthread.h>

// An event of the GPU's, and the host's time for it.
typedef struct anchor {
    CUevent event;
    int64_t time;
} anchor;

typedef struct timed_kernel {
    CUevent start, end;
    anchor since;
    bool owns_anchor; // It is the last to use it.
    span deferred;
    struct timed_kernel *next;
} timed_kernel;

// A zeroed one needs only its lock.
typedef struct cuda_timer {
    pthread_mutex_t lock;
    wick_profile *profile; // That it has joined.
    CUstream quiet;        // For anchors, which must not wait behind anything.
    anchor latest;
    timed_kernel *oldest, *newest, *spares;
    size_t pending;
} cuda_timer;

struct cuda_device;

// These bracket one launch, with the device's context current. The first gives false if the launch
// is not timed, and the second must then not be called.
bool cuda_timer_begin(struct cuda_device *device, CUstream stream, const char *name, double bytes);
void cuda_timer_end(struct cuda_device *device, CUstream stream, bool was_launched);
