// A channel from the inside.
#pragma once

#include "net/wire/channel.h"
#include "support/base/clock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

// A channel's states. It is BREAKING while one thread writes down why. An INHERITED one is a forked
// child's copy, whose locks may be held for ever.
enum { SOUND, BREAKING, BROKEN, INHERITED };

enum { MOST_ABANDONED = 64 };
enum { BY_STRIPES = FRAME_STRIPED | FRAME_DETACHED };
// Bulk is sealed in pieces of this size, each of which is still in the cache when it is sent.
enum { BULK_PIECE = 256 << 10 };

// How long a thread has waited for the peer. It is added up a slice at a time, because a slice that
// took far too long means that this process was stopped, which is not the peer's fault.
typedef struct wait_timer {
    int64_t waited, last_check, last_interrupt_check;
    uint64_t frames_seen; // The channel's count at the last check.
} wait_timer;

typedef struct stripes stripes;
typedef struct monitor monitor;

struct channel {
    transport *link;
    stripes *stripes; // NULL if either end wants none.
    monitor *monitor; // NULL until the greetings are done.
    char name[CHANNEL_MAX_NAME];
    int64_t timeout;

    atomic_int state;
    char failure[512];
    bool was_left;

    // outbox.c
    pthread_mutex_t queueing;
    text queue;
    // The frame being written.
    size_t frame_start;
    frame_header header;
    bool is_request;
    uint32_t last_sequence;
    atomic_bool is_closing;    // A thread is waiting for the queue, to say farewell.
    atomic_bool was_cut_short; // The latest wait to send was interrupted.
    // It guards `taken` and what the transport has sealed, and is locked after `queueing`.
    pthread_mutex_t sending;
    text taken; // Frames that have left the queue, and are being sent.

    // inbox.c
    pthread_mutex_t receiving;
    pthread_cond_t frame_taken;
    char *inbox;
    size_t inbox_start, inbox_end, inbox_capacity;
    size_t bulk_left;                   // Of the frame in hand.
    uint16_t bulk_way;                  // Its flags among BY_STRIPES.
    bool seeks_farewell;                // Nobody will take any more frames.
    uint32_t abandoned[MOST_ABANDONED]; // The latest requests whose replies nobody will take.
    size_t abandoned_count;
    atomic_uint_least64_t frames_received; // Any frame shows that the peer is alive.
    const push_handler *_Atomic on_push;
    wait_timer polling;

    // flusher.c
    pthread_t flusher;
    bool has_flusher;
    int64_t heartbeat_interval;
    _Atomic uint32_t flusher_state;

    // forks.c
    pid_t owner; // 0 until it is watched.
    LIST_ENTRY(channel) among_watched;
};

// Adds the time since the last call, or starts again if a frame has come since. It breaks the
// channel once the sum is past its timeout. A wait for a lost link does not count.
wick_status check_timeout(channel *line, wait_timer *timer);
// Whether the host program wants the wait to end. It is asked once a slice, at most.
bool is_interrupted(wait_timer *timer);
// This leaves the thread's error as it is.
void mark_broken(channel *line, const char *reason);
// Breaks the channel with the current error, if `status` is one.
wick_status break_on(channel *line, wick_status status);

static inline bool is_inherited(const channel *line) {
    return atomic_load_explicit(&line->state, memory_order_relaxed) == INHERITED;
}

// These two never wait, and do nothing if another thread is at it.
// Sends the queue, and gives whether there was anything to send. If not, `needs_heartbeat` sends a
// heartbeat, and `may_sleep` lets the flusher sleep until there is.
bool outbox_try_send(channel *line, bool needs_heartbeat, bool may_sleep);
// Reads what has come, up to the first frame that some thread will want to take.
void inbox_try_receive(channel *line);

// For a sender whose connection has failed. It breaks the channel with the peer's reason if some
// thread soon reads one, and otherwise with the current error.
wick_status inbox_await_reason(channel *line);

// With `queueing` held.
void flusher_wake(channel *line);
void flusher_sleep(channel *line);

wick_status flusher_start(channel *line, int64_t peers_timeout);
void flusher_stop(channel *line);
