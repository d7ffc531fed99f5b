// Messages over a transport: one ordered queue each way, shared by any threads.
//
// A frame is a header, a body, and bulk data that goes straight to where it is wanted. A client
// numbers its requests, and a reply has its request's number. Frames gather in the queue until one
// is waited for, until they fill a record, or for a fifth of a millisecond.
//
// Each end sends a heartbeat when it has nothing to say, so a peer that is busy is told from one
// that is gone. A lost connection is replaced beneath the channel, whose users only wait for longer
// (monitor.h). Any other failure breaks the channel, and all later calls give that same error.
#pragma once

#include "net/wire/codec.h"
#include "net/wire/transport.h"

enum { FRAME_MAX_BODY = 64 << 20, FRAME_MAX_BULK = 1 << 20, CHANNEL_MAX_NAME = 288 };

// The part of this many bytes that fits in a frame.
static inline size_t bulk_of(size_t bytes) {
    return bytes < FRAME_MAX_BULK ? bytes : FRAME_MAX_BULK;
}

// The channel's own kinds. Any others are its user's.
enum { FRAME_HEARTBEAT, FRAME_FAREWELL, FRAME_FIRST_KIND };

// The last two are the channel's own, and its user never sees them. Each says that the bulk goes by
// the stripes: shared among them all, or whole on the next one in turn.
enum { FRAME_WANTS_REPLY = 1, FRAME_PUSHED = 2, FRAME_STRIPED = 4, FRAME_DETACHED = 8 };

// This never changes, so that any two versions can tell each other which they are.
typedef struct frame_header {
    uint32_t body_size, bulk_size, sequence;
    uint32_t call; // For the profile: see profile_current_call.
    uint16_t kind, flags;
} frame_header;

typedef struct frame {
    frame_header header;
    decoder body;
} frame;

typedef struct channel channel;

// Takes the transport, even if it fails. `name` begins its errors, unless it is "". A wait fails
// after `timeout` nanoseconds in which no whole frame came.
wick_status channel_create(transport *link, const char *name, int64_t timeout, channel **out);
// Starts its threads, once it has a monitor.
wick_status channel_start(channel *line, int64_t peers_timeout);
// Gives the peer the reason, or "" for none, and breaks the channel. It waits only briefly, and
// only behind a peer that is not reading.
void channel_close(channel *line, const char *reason);
// Once it is closed, reads until the peer has closed too, or until that time by now_nanoseconds.
// Unread data would reset the connection before the peer had read the reason.
void channel_linger(channel *line, int64_t deadline);
void channel_destroy(channel *line);

const char *channel_name(const channel *line);
bool channel_is_sound(const channel *line);
wick_status channel_status(const channel *line);
// Whether it was the peer that closed it, with no complaint.
bool channel_was_left(const channel *line);

// For a host program with Ctrl-C of its own. `hook` is asked now and then during a long wait, on
// the waiting thread. If it gives true, a wait for a reply fails with WICK_IO, and the reply is
// dropped when it comes. A wait to send leaves the rest to the channel's thread. Neither breaks the
// channel.
void channel_set_interrupter(bool (*hook)(void));
// Fails with WICK_IO if the latest wait to send was cut short and the hook still gives true.
wick_status channel_check_interrupt(channel *line);

// The library prints nothing itself. `hook` is told when any channel's link is lost and when it is
// back, on any thread. It must not fork or use a channel. `words` is a line for the user, with no
// newline.
typedef void link_reporter(bool is_lost, const char *words);
void channel_set_reporter(link_reporter *hook);

// ---- Sending ----

// Gives the queue, for the body, and holds it until channel_end. There is no failure to check.
text *channel_begin(channel *line, uint16_t kind, uint16_t flags);
text *channel_begin_reply(channel *line, uint16_t kind, uint32_t sequence);
// For the peer's push_handler.
text *channel_begin_push(channel *line, uint16_t kind);
// `bulk` is free again on return. A body that is too large is dropped, and nothing breaks.
wick_status channel_end(channel *line, const void *bulk, size_t size, uint32_t *out_sequence);
wick_status channel_flush(channel *line);

// As channel_end, but if there are stripes they send the bulk in the background, and later frames
// do not wait for it. So `bulk` may be read until the peer has it, or until the next of these.
wick_status channel_end_detached(channel *line, const void *bulk, size_t size);
// Returns once all the bulk that has been detached so far is free again, even if it fails.
wick_status channel_await_detached(channel *line);

// ---- Receiving ----

// These give a frame, which is the caller's alone until channel_finish.
wick_status channel_receive(channel *line, frame *out);
// The next reply to that request. Every request that wants one must be waited for.
wick_status channel_await(channel *line, uint32_t sequence, frame *out);
// All of the frame's bulk. The body is no longer valid afterwards.
wick_status channel_read_bulk(channel *line, void *to);
// If the frame's bulk was detached, this gives true at once. Another thread then fills `to`, adds 1
// to `*fills` and wakes its sleepers. It counts so even if the session ends first.
bool channel_expect_bulk(channel *line, void *to, _Atomic uint32_t *fills);
// Skips any bulk that is unread.
wick_status channel_finish(channel *line);

// ---- Pushed frames, which answer no request ----

typedef struct push_handler {
    // Called in order, by whichever thread is reading. It must not use the channel. False means
    // that the frame is malformed.
    bool (*receive)(frame *arrived, const void *bulk);
    // While this gives true, the channel's thread reads even if nobody waits. It may be NULL.
    bool (*expects_more)(void);
} push_handler;

// Before any such frame can come.
void channel_handle_pushes(channel *line, const push_handler *handler);
// Sends the queue, and gives the handler what has come. It waits for nothing, but a caller that
// goes on polling a silent peer times out as a waiting one would.
wick_status channel_poll(channel *line);
