// Times kernels for the profile, between two events of their stream.
#pragma once

#include "support/nvidia/driver.h"
#include "support/profile/span.h"

#include <pthread.h>

// An event of the GPU's, and the host's time for it. The driver gives only the time between two
// events, so this is what puts kernels on the host's clock.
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

typedef struct gpu_timer {
    CUcontext context;
    int ordinal;
    pthread_mutex_t lock;  // Guards the rest, and is held from gpu_timer_begin to gpu_timer_end.
    wick_profile *profile; // That it has joined.
    CUstream quiet;        // For anchors, which must not wait behind anything.
    anchor latest;
    timed_kernel *oldest, *newest, *spares;
    size_t pending;
} gpu_timer;

// `timer` is zeroed, and must last as long as the process.
void gpu_timer_initialise(gpu_timer *timer, CUcontext context, int ordinal);

// These bracket one launch, with the GPU's context current. The first gives false if the launch
// is not timed, and the second must then not be called.
bool gpu_timer_begin(gpu_timer *timer, CUstream stream, const char *name, double bytes);
void gpu_timer_name_kernel(gpu_timer *timer, const char *kernel); // Only between the two.
void gpu_timer_end(gpu_timer *timer, CUstream stream, bool was_launched);
