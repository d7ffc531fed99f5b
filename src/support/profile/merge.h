// Adding a worker's events to a profile, on the caller's clock.
#pragma once

#include "support/profile/recording.h"

// The worker read `theirs` from its clock between these two readings of the caller's.
typedef struct clock_sample {
    int64_t before, theirs, after;
} clock_sample;

typedef struct merge {
    wick_profile *profile;
    size_t node, first_event;
    // From the start of the worker's part and from its end, since two clocks also drift apart.
    clock_sample early, late;
} merge;

// Sets `node` and `first_event`.
wick_status merge_begin(merge *job, const char *node_name);
// The events must come in the order that the worker began them.
void merge_add(const merge *job, const event *theirs, const char *track_name);
// Moves them to the caller's clock.
void merge_end(const merge *job);
