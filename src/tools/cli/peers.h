// PyTorch's ways of running a graph, in a process of their own (runners.py).
#pragma once

#include "tools/cli/python.h"
#include "tools/measure/exhibit.h"

typedef enum peer { PEER_EAGER, PEER_NNC_STATIC, PEER_NNC_DYNAMIC, PEER_INDUCTOR, PEER_COUNT } peer;

extern const char *const peer_names[PEER_COUNT];

typedef struct peer_report {
    enum {
        PEER_NOT_ASKED,
        PEER_MISSING,
        PEER_FAILED,
        PEER_NOT_COMPARED,
        PEER_DIFFERS,
        PEER_AGREES
    } outcome;
    double microseconds, first_milliseconds;
    char note[256];
} peer_report;

// A zeroed one, with `wanted` set, is ready.
typedef struct peers {
    bool wanted[PEER_COUNT];
    peer_report missing[PEER_COUNT]; // One that is missing is not asked again.
    python_process python;
    FILE *memory;
} peers;

// `text` is the graph's IR, or NULL for a formula. Only wick's own failure is an error.
wick_status peers_run(peers *all, const exhibit *ours, const char *text, size_t sets,
                      peer_report out_reports[PEER_COUNT]);
void peers_release(peers *all);

static inline bool peer_has_times(const peer_report *report) {
    return report->outcome >= PEER_NOT_COMPARED;
}
