// A worker's first process. It takes connections as far as the proof of the secret, and then forks
// a process for each, which runs a session.
#pragma once

#include "net/session/session.h"
#include "net/wire/secret.h"

typedef struct listener listener;

// From here on, SIGTERM, SIGINT and SIGHUP are the listener's. The process must have one thread,
// and must have started nothing that does not survive a fork, such as a GPU's driver. `*out` is the
// caller's to destroy, even after a failure.
wick_status listener_create(const char *address, const secret *shared,
                            const worker_options *options, listener **out, endpoint *out_bound);
// Returns after one of those signals, once every client's process has ended.
wick_status listener_run(listener *self);
void listener_destroy(listener *self);
