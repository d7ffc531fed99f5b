// A worker's part in a profile. A failure is a warning of the profile's.
#pragma once

#include "net/wire/channel.h"
#include "support/profile/merge.h"

// `job` has its profile, and loses it if the worker cannot start.
void events_start(channel *line, merge *job);
// Adds the worker's events as the node `name`, if `job` has a profile, and empties `job`.
void events_gather(channel *line, const char *name, merge *job);
