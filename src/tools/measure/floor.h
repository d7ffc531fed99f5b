// The floor: the time to move some bytes at the rate of a tuned streaming kernel with the same mix
// of reads, writes and updates. Those kernels are written by hand, and share no code with wick's.
#pragma once

#include "runtime/bandwidth/probe.h"
#include "tools/measure/samples.h"
#include "tools/measure/timing.h"
#include "tools/measure/traffic.h"

// Memory for probes, and the fastest probe over it by the numbers of arrays that it reads, updates
// and writes. Each is made when it is first needed.
typedef struct probe_set {
    sample memory;
    bandwidth_probe best[PROBE_MAX_ARRAYS + 1][PROBE_MAX_ARRAYS + 1][PROBE_MAX_ARRAYS + 1];
} probe_set;

// A zeroed one, with `device` set, is ready.
typedef struct floor_meter {
    wick_device *device;
    probe_set large, small;
} floor_meter;

void floor_meter_release(floor_meter *meter);

// Times `work`, and in turn with it the floor for what it moves. With no `work`, which needs some
// traffic, it times the floor alone.
wick_status floor_measure(floor_meter *meter, timed *work, traffic moved, double *out_microseconds);
