// Checks and times one graph: fused, unfused, and against the floor.
#pragma once

#include "tools/measure/compare.h"
#include "tools/measure/floor.h"
#include "tools/measure/inputs.h"

typedef struct trial_options {
    input_defaults defaults;
    bool times_baseline; // It is run for the check either way.
} trial_options;

typedef struct trial_report {
    comparison check;
    int choice;       // Of inputs.
    bool is_constant; // It reads none, so no choice can make it finite.
    bool takes_no_floats;
    uint64_t launches, baseline_launches;
    double bytes;
    double fused, baseline, floor; // Microseconds a call.
    double first_milliseconds;     // To plan, compile, allocate and run.
} trial_report;

wick_status trial_run(wick_graph *graph, wick_device *device, floor_meter *meter,
                      const trial_options *options, trial_report *out_report);

// NaN and infinity agree without showing anything. A mask can make half of a result infinite, and a
// graph that makes a mask, from integers, nearly all of it.
static inline bool trial_passed(const trial_report *report) {
    const int64_t all = report->check.elements, finite = all - report->check.not_finite;
    return report->check.wrong == 0 &&
           (report->is_constant || 4 * finite >= all || (report->takes_no_floats && finite > 0));
}
