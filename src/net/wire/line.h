// A channel from the inside.
#pragma once

#include "net/wire/channel.h"
#include "support/base/clock.h"

#include <pthread.h>
#include <stdatomic.h>

// An inherited one is a forked child's copy. Its locks may be held for ever.
enum { SOUND, BREAKING, BROKEN, INHERITED };

enum { MOST_ABANDONED = 64 };

// Time spent waiting. A slice that took far too long means that this process was stopped, which is
// not the peer's fault.
typedef struct vigil {
    int64_t waited, since, asked;
} vigil;

typedef struct stripes stripes;

struct channel {
    transport *link;
    stripes *stripes; // NULL if either end wants none.
    char name[CHANNEL_MAX_NAME];
    int64_t patience;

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
    atomic_bool was_cut_short;
    // It guards `taken` and what the transport has sealed, and is locked after `queueing`.
    pthread_mutex_t sending;
    text taken;

    // inbox.c
    pthread_mutex_t receiving;
    pthread_cond_t frame_taken;
    char *inbox;
    size_t inbox_start, inbox_end, inbox_capacity;
    size_t bulk_left; // Of the frame in hand.
    bool is_bulk_striped;
    uint32_t abandoned[MOST_ABANDONED]; // The latest requests whose replies nobody will take.
    size_t abandoned_count;
    atomic_uint_least64_t heard; // Whole frames.
    const push_handler *_Atomic on_push;
    vigil polling;
    uint64_t heard_by_poll;

    // pulse.c
    pthread_t pulse;
    bool has_pulse;
    int64_t beat_interval;
    _Atomic uint32_t pulse_state;
    struct channel *next_open;
};

// Adds the time since the last call, and breaks the channel once that is past its patience.
wick_status vigil_check(channel *line, vigil *watch);
// Whether the host program wants the wait to end. It is asked once a slice, at most.
bool vigil_is_interrupted(vigil *watch);
// This leaves the thread's error as it is.
void mark_broken(channel *line, const char *reason);
wick_status channel_break(channel *line, const char *format, ...) PRINTF_LIKE(2);
// Breaks the channel with the current error, if `status` is one.
wick_status break_on(channel *line, wick_status status);

static inline bool is_inherited(const channel *line) {
    return atomic_load_explicit(&line->state, memory_order_relaxed) == INHERITED;
}

// These never wait, and do nothing if another thread is at it.
// The first sends the queue, or with `beats` at least something, and gives whether it had work. If
// it had none, `may_doze` lets the pulse sleep until there is.
bool outbox_tend(channel *line, bool beats, bool may_doze);
void inbox_tend(channel *line);

// With `queueing` held.
void pulse_wake(channel *line);
void pulse_doze(channel *line);

void pulse_stop(channel *line);
