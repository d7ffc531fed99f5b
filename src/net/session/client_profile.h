// Adding a worker's events to the client's profile. A failure becomes a warning in that profile.
#pragma once

#include "net/wire/channel.h"
#include "support/profile/merge.h"

// By the quickest of a few round trips.
wick_status worker_read_clock(channel *line, clock_sample *out);

// Starts recording on the worker. The caller sets `job->profile`, and a failure sets it to NULL.
void worker_profile_start(channel *line, merge *job);
// Adds the worker's events as the node `name`, if `job` has a profile, and empties `job`.
void worker_profile_gather(channel *line, const char *name, merge *job);
