// The way by which a guest's abort passes the requests that are ahead of it. The guest opens a
// second session, whose process hands the abort to the first one's over a local socket.
#pragma once

#include "forward/communicators.h"

// Once. The key is for the guest alone.
bool aborts_listen(abort_key *out);
// The ticket of a communicator to abort, or 0 if none came in that time.
uint64_t aborts_await(int milliseconds);
