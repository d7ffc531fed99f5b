// Wall time per call in a back-to-back loop, so that the host's cost counts.
#pragma once

#include "support/base/status.h"

double now_microseconds(void);

typedef struct timed {
    // Queues one call on the default stream. `turn` counts up, for rotating inputs.
    wick_status (*call)(void *context, size_t turn);
    void *context;
    size_t turns;        // The calls that it takes to warm up, if more than one.
    double microseconds; // The result: a median of batches that each take some milliseconds.
} timed;

enum { TIMED_AT_ONCE = 16, MOST_ROTATION = 128 };

// The batches take turns, so that a machine whose speed drifts treats them all alike.
wick_status time_calls(wick_device *device, timed *all, size_t count);

double median_of(double *values, size_t count); // Sorts them.

// How many copies of a call's data must take turns, for none to be found in the cache: enough to
// fill the last level four times, up to MOST_ROTATION.
size_t rotation_for(const wick_device *device, double bytes);
