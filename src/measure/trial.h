// Checks and times one graph: fused, unfused, and against the floor.
#pragma once

#include "measure/compare.h"
#include "measure/floor.h"
#include "measure/inputs.h"

typedef struct trial_report {
    comparison check;
    uint64_t launches, baseline_launches;
    double bytes;
    double fused, baseline, floor; // Microseconds a call.
} trial_report;

wick_status trial_run(wick_graph *graph, wick_device *device, floor_meter *meter,
                      const input_defaults *defaults, trial_report *out_report);

// NaN and infinity agree without showing anything. A mask can make half of a result infinite.
static inline bool trial_passed(const trial_report *report) {
    return report->check.wrong == 0 && 4 * report->check.not_finite <= 3 * report->check.elements;
}
