// Checks and times graphs: fused, unfused, against the floor, and against PyTorch's runners.
#pragma once

#include "compiler/formats/graph_source.h"
#include "tools/measure/floor.h"
#include "tools/measure/inputs.h"
#include "tools/measure/runners.h"

typedef struct benchmark {
    input_defaults defaults;
    bool times_baseline; // The baseline is the unfused graph. It is run for the check either way.
    runners runners;

    // Set by benchmark_open.
    wick_device *device;
    floor_meter meter;
} benchmark;

typedef struct measurement {
    bool has_times; // Otherwise all of this is zero.
    uint64_t launches, baseline_launches;
    double bytes;
    double fused, baseline, floor; // Microseconds a call.
    double first_milliseconds;     // To plan, compile, allocate and run.
    runner_report runners[RUNNER_COUNT];
} measurement;

wick_status benchmark_open(benchmark *bench, const char *device); // Close it even if this fails.
void benchmark_close(benchmark *bench);

// Fails if the graph cannot be run, or if its results are wrong. In the second case it still has
// times. `path` is the graph's file, for messages.
wick_status benchmark_graph(benchmark *bench, const source_graph *source, const char *path,
                            measurement *out);
