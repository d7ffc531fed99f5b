// PyTorch's ways of running a graph, in a process of their own (runners.py).
#pragma once

#include "compiler/graph/graph.h"
#include "tools/measure/python.h"

typedef enum runner {
    RUNNER_EAGER,
    RUNNER_NNC_STATIC,
    RUNNER_NNC_DYNAMIC,
    RUNNER_INDUCTOR,
    RUNNER_COUNT
} runner;

extern const char *const runner_names[RUNNER_COUNT];

typedef struct runner_report {
    enum {
        RUNNER_NOT_ASKED,
        RUNNER_MISSING,
        RUNNER_FAILED,
        RUNNER_NOT_COMPARED,
        RUNNER_DIFFERS,
        RUNNER_AGREES
    } outcome;
    double microseconds, first_milliseconds;
    char note[256];
} runner_report;

// A zeroed one, with `wanted` set, is ready.
typedef struct runners {
    bool wanted[RUNNER_COUNT];
    runner_report missing[RUNNER_COUNT]; // One that is missing is not asked again.
    python_process python;
    FILE *memory; // The tensors of a request, in a file that the process maps.
} runners;

// A call that wick has made with dropout off, for PyTorch to repeat, check and time.
typedef struct runner_call {
    wick_device *device;
    const wick_graph *graph;
    const char *ir;        // The graph, as TorchScript.
    size_t instance_count; // How many copies of the inputs take turns while it is timed.
    const wick_arg *inputs_before, *inputs_after;
    const wick_results *results;
} runner_call;

bool runners_are_wanted(const runners *all); // Whether any is.
// A runner's failure goes into its report. Only wick's own is an error.
wick_status runners_run(runners *all, const runner_call *call,
                        runner_report out_reports[RUNNER_COUNT]);
void runners_release(runners *all);

static inline bool runner_has_times(const runner_report *report) {
    return report->outcome >= RUNNER_NOT_COMPARED;
}
