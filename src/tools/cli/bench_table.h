// What `wick bench` prints: a table or lines of JSON, and a summary.
#pragma once

#include "tools/measure/benchmark.h"

enum { AGAINST_BASELINE = RUNNER_COUNT, WORST_SHOWN = 3 };

typedef struct bench_row {
    const char *path;
    size_t index;
    const wick_graph *graph; // NULL if it could not be read.
    const char *error;       // NULL if it passed.
    measurement measured;
} bench_row;

// The summary has geometric means, so the `log_` members are sums of logarithms of ratios.
typedef struct bench_table {
    const benchmark *bench;
    bool as_json;

    size_t run, failed, large; // Counts of graphs.
    double log_over_floor;
    struct speedups {
        size_t timed;
        double log_speedup, log_first_speedup;
        struct loss {
            size_t index;
            double speedup; // 0 for none.
        } worst[WORST_SHOWN];
        bool is_known_missing;
    } against[AGAINST_BASELINE + 1]; // Each runner, then the baseline.
} bench_table;

void bench_table_add(bench_table *table, const bench_row *row);
void bench_table_print_summary(const bench_table *table);
