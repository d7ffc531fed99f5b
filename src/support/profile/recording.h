// A profile from the inside.
#pragma once

#include "support/base/arena.h"
#include "support/base/text.h"
#include "support/profile/span.h"

#include <pthread.h>

enum { PROFILE_MAX_EVENTS = 1 << 22, PROFILE_MAX_TRACKS = 1 << 16, CALLER_NODE = 0 };

extern const char *const event_kind_names[EVENT_KIND_COUNT];

// Its strings are the profile's, where equal ones have one address.
typedef struct event {
    int64_t start, end; // The end is 0 until it is known.
    double bytes;
    const char *name;
    const char *kernel, *error; // Or NULL.
    uint32_t call; // The index of the caller's event that led to it, plus 1, or else 0.
    uint16_t track;
    uint8_t kind;
    bool is_outermost : 1; // On its track.
    bool is_cut : 1;       // The profile stopped before it did.
} event;

// A thread or a stream.
typedef struct track {
    size_t node;
    const char *name;
    int64_t settled_until;
} track;

// A machine.
typedef struct node {
    const char *name;
    int64_t clock_offset; // What was taken off its times.
} node;

struct wick_profile {
    pthread_mutex_t stopping;
    unsigned activities;
    uint32_t generation;
    bool has_stopped;
    int64_t start, end;
    uint64_t dropped; // Events that there was no room for.

    event *events;
    size_t event_count;
    char **strings; // A hash table.
    size_t string_count, string_slots;
    track *tracks;
    node *nodes;
    const char **warnings;
    struct source {
        profile_collector *collect;
        void *context;
    } * sources;
    size_t track_count, node_count, warning_count, source_count;

    arena memory; // For the rows.
    wick_profile_row *rows;
    size_t row_count;
    text summary;
};

// ---- recording.c: the profile's tables. Until it has stopped, these need profile_lock. ----

extern pthread_mutex_t profile_lock;

// The profile's own copy, or NULL if memory ran out.
const char *recording_string(wick_profile *profile, const char *string);
wick_status recording_add_node(wick_profile *profile, const char *name);

// Adds a copy, on the track of that name if there is one, and gives it. NULL if there is no room.
event *recording_add(wick_profile *profile, const event *original, size_t node_index,
                     const char *track_name);

static inline bool event_is_shown(const event *each) {
    return each->end != 0;
}

// ---- span.c: the running profile ----

wick_status profile_begin(wick_profile *fresh);
// Ends the spans that are open, and runs the collectors.
void profile_end(wick_profile *running);

// ---- summary.c ----

wick_status profile_summarise(wick_profile *profile);
