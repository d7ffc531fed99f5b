// More connections beside a channel's own, which share out the bulk of its large frames.
//
// One connection goes no faster than one thread can encrypt and send. So a client that has moved
// much opens these. Unless all of them join, bulk stays on the channel's own connection. Headers
// always do, and they alone set the order.
#pragma once

#include "net/wire/joining.h"

enum { MOST_STRIPES = 16 };

// What this end would like: WICK_STRIPES, or as many as its processors can feed.
wick_status stripes_wanted(uint32_t *out_count);

// Before the channel is started. It keeps a reference to `terms->proof`.
wick_status stripes_create(channel *line, const stripe_terms *terms);
// At the worker's end, from one thread. It takes the socket, and drops one that is not wanted.
void stripes_adopt(channel *line, uint32_t number, int socket);
// Once the channel is broken.
void stripes_destroy(channel *line);
// In a forked child.
void stripes_disown(channel *line);

// Counts bulk, either way, towards opening them. The call that opens them waits for that.
void stripes_note(channel *line, size_t size);

// Gives whether they take it. If so, it is theirs until stripes_await_sealing returns.
bool stripes_offer(channel *line, const void *bulk, size_t size);
void stripes_await_sealing(channel *line);

// For the reader of a frame whose bulk is striped. The second does not wait.
wick_status stripes_receive(channel *line, void *to, size_t size);
wick_status stripes_discard(channel *line, size_t size);
