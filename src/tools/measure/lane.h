// One set of a graph's inputs, and what runs on them.
#pragma once

#include "tools/measure/inputs.h"
#include "tools/measure/unfused.h"

typedef struct subject {
    wick_graph *graph;
    wick_device *device;
    const input_defaults *defaults;
    wick_function *function;
    int choice; // Of inputs.
} subject;

// A zeroed one is ready to be filled, or released.
typedef struct lane {
    input_set inputs;
    wick_results *results;
    wick_binding *binding;
    unfused *steps;
    uint64_t launches;   // Of the last run.
    double milliseconds; // Of the fused one.
} lane;

wick_status lane_fill(lane *own, const subject *on);
// Each runs once, waits, and leaves what can run it again: `binding`, or `steps`.
wick_status lane_run_fused(lane *own, const subject *on);
wick_status lane_run_unfused(lane *own, const subject *on);
void lane_release(lane *own);
