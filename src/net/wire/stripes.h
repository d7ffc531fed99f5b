// More connections beside a channel's own, which share out the bulk of its large frames.
//
// One connection goes no faster than one thread can encrypt and send. So a client that has moved
// much opens these. Unless all of them are up, bulk stays on the channel's own connection. Headers
// always do, and they alone set the order.
//
// They also carry detached bulk, which neither its sender nor its receiver waits for. One stripe
// is enough for that. `way` is FRAME_STRIPED or FRAME_DETACHED.
#pragma once

#include "net/wire/channel.h"
#include "net/wire/joining.h"

// What this end would like: WICK_STRIPES, or as many as its processors can feed.
wick_status stripes_wanted(uint32_t *out_count);

// Before the channel is started.
wick_status stripes_create(channel *line, uint32_t count);
// For the monitor, when the stripe at that index has joined. It takes the transport.
void stripes_adopt(channel *line, uint32_t index, transport *link);
// Once the channel is broken, and its monitor has stopped.
void stripes_destroy(channel *line);

// Counts bulk, either way, towards opening them.
void stripes_note(channel *line, size_t size, uint16_t way);

// Gives whether they take it. If so, it is theirs until stripes_await_sealing returns.
bool stripes_offer(channel *line, const void *bulk, size_t size);
void stripes_await_sealing(channel *line);
// Likewise, but the wait for it needs none of the channel's locks.
bool stripes_detach(channel *line, const void *bulk, size_t size);
void stripes_await_detached(channel *line);

// For the reader of a frame whose bulk goes by them. It does not wait. With `to` NULL, the bulk is
// dropped. `fills` is NULL, or as for channel_expect_bulk.
wick_status stripes_expect(channel *line, void *to, size_t size, uint16_t way,
                           _Atomic uint32_t *fills);
// Waits for all that is expected. It may fail and leave the channel sound, if the session has
// ended.
wick_status stripes_await_arrival(channel *line);
