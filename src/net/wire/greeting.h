// The first frame each way, in which the two ends agree on a version, timeouts, stripes, and how
// the client may come back.
#pragma once

#include "net/wire/channel.h"
#include "net/wire/joining.h"

// Any change to any message needs a new one.
enum { WIRE_VERSION = 8 };

enum { FRAME_GREETING = FRAME_FIRST_KIND, FRAME_FIRST_MESSAGE };

// Reaches a worker, proves the secret, and gives a channel that has been started.
wick_status greet_worker(const char *address, const char *name, channel **out);

// The worker's side, on a transport whose handshake is done. It takes that, even if it fails. The
// key and the stripes of `offered` are filled in here.
wick_status greet_client(transport *link, int64_t timeout, session_terms offered, channel **out);

// Seconds as people write them, from 0.1 up, in nanoseconds. 0 if they are anything else.
int64_t parse_timeout(const char *seconds);
