// The floor: the time to move some bytes at the rate of a tuned streaming kernel with the same mix
// of reads, writes and updates. Those kernels are written by hand, and share no code with wick's.
#pragma once

#include "tools/measure/timing.h"
#include "tools/measure/traffic.h"

typedef struct floor_meter floor_meter;

wick_status floor_meter_create(wick_device *device, floor_meter **out_meter);
void floor_meter_destroy(floor_meter *meter);

// Times `work`, and in turn with it the floor for what it moves.
wick_status floor_measure(floor_meter *meter, timed *work, traffic moved, double *out_microseconds);
