// Reductions over more data than one call sees.
//
// The calls stand in for the ranks of a distributed run, one after another. The combiner gives each
// call the reductions that are already known, and takes its share of those of the first stage that
// is not. The call's results are then of no use, but after a pass over all the data, that stage is
// known too.
#pragma once

#include "support/base/status.h"

enum { TOTALS_MAX = 256 };

typedef union total_value {
    double real;
    int64_t integer;
} total_value;

// The reductions over one tensor, or those over the whole list, in the order of the graph.
typedef struct total_scope {
    bool active;         // Otherwise every call sees all the data, and keeps its own values.
    size_t known;        // How many of `values` are complete.
    size_t gathering;    // How many more this pass is adding up.
    size_t seen, shares; // How many the current call has met, and added its share to.
    total_value values[TOTALS_MAX];
} total_scope;

typedef struct totals {
    wick_device *device;
    total_scope tensor, list;
    total_scope *waits_for;
    uint64_t launches; // When the current call first met a reduction that is not known.
} totals;

wick_combiner totals_combine;

// As wick_call. If the call met a reduction that is not known, `waits_for` is its scope.
wick_status totals_call(totals *state, wick_function *function, const wick_arg *args, size_t count);
// Returns whether the pass gathered a reduction, so that another is needed.
bool totals_end_pass(total_scope *scope);
