// What `wick bench` prints: a table or lines of JSON, and a summary.
#pragma once

#include "tools/cli/peers.h"

enum { RIVAL_BASELINE = PEER_COUNT, RIVAL_COUNT, WORST_SHOWN = 3 };

typedef struct graph_outcome {
    const char *path;
    size_t index;
    const wick_graph *graph;   // NULL if it could not be read.
    const trial_report *trial; // NULL if there are no times.
    const char *error;         // NULL if it passed.
    peer_report peers[PEER_COUNT];
} graph_outcome;

// A zeroed one, with the first fields set, is ready.
typedef struct scores {
    wick_device *device;
    bool as_json, has_baseline;
    size_t run, failed, large;
    double log_over_floor;
    struct standing {
        size_t timed;
        double log_speedup, log_sooner;
        struct loss {
            size_t index;
            double speedup; // 0 for none.
        } worst[WORST_SHOWN];
        bool is_known_missing;
    } against[RIVAL_COUNT];
} scores;

void scores_add(scores *all, const graph_outcome *found);
void scores_print_summary(const scores *all);
