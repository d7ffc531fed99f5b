// One call on a trial's inputs, for another program to repeat. Any dropout in it is off.
#pragma once

#include "tools/measure/trial.h"

typedef struct exhibit {
    wick_device *device;
    const char *fallback;
    const wick_arg *inputs; // As they were before it.
    // The results, then the tensors among the inputs if any is updated. None if they are random.
    const wick_arg *outcome;
    size_t input_count, result_count, outcome_count;
} exhibit;

wick_status exhibit_create(wick_graph *graph, wick_device *device, const trial_options *options,
                           const trial_report *report, exhibit **out);
void exhibit_destroy(exhibit *made);
