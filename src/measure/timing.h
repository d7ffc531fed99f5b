// Wall time per call in a back-to-back loop, so that the host's cost counts.
#pragma once

#include "base/status.h"

double now_microseconds(void);

// `call(context, turn)` queues one call on the default stream. `turn` counts up, for rotating
// inputs.
typedef wick_status timed_call(void *context, size_t turn);

// The median of several batches, each at least a few milliseconds long, after a warm-up that covers
// `turns` calls.
wick_status time_calls(wick_device *device, timed_call *call, void *context, size_t turns,
                       double *out_microseconds);

double median_of(double *values, size_t count); // Sorts them.

// How many sets of `bytes` it takes to pass four times the last-level cache, up to a limit.
size_t rotation_for(const wick_device *device, double bytes);
