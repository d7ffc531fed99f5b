// Reductions over more data than one call sees.
//
// The calls stand in for the ranks of a distributed run, one after another. The combiner gives each
// call the reductions that are already known, adds its share to the first one that is not, and
// stops it there. After a pass over all the data, that one is known too.
#pragma once

#include "base/status.h"

enum { TOTALS_MAX = 256 };

typedef union total_value {
    double real;
    int64_t integer;
} total_value;

// The reductions over one tensor, or those over the whole list, in the order of the graph.
typedef struct total_scope {
    bool active; // Otherwise every call sees all the data, and keeps its own values.
    bool gathering;
    size_t known, seen;
    total_value values[TOTALS_MAX];
} total_scope;

typedef struct totals {
    wick_device *device;
    total_scope tensor, list;
    total_scope *stopped_by;
} totals;

wick_combiner totals_combine;

// As wick_call. If that was stopped, this succeeds and `stopped_by` is not NULL.
wick_status totals_call(totals *state, wick_function *function, const wick_arg *args, size_t count);
// Returns whether the pass gathered a reduction, so that another is needed.
bool totals_end_pass(total_scope *scope);
