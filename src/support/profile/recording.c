#include "support/profile/recording.h"

#include "support/base/numbers.h"

#include <stdio.h>
#include <stdlib.h>

pthread_mutex_t profile_lock = PTHREAD_MUTEX_INITIALIZER;

#define NAME(id, name) name,
const char *const event_kind_names[EVENT_KIND_COUNT] = {EVENT_KINDS(NAME)};
#undef NAME

static const char **slot_of(const char **slots, size_t count, const char *string) {
    size_t at = hash_bytes(0, string, strlen(string)) & (count - 1);
    while (slots[at] && strcmp(slots[at], string) != 0) at = (at + 1) & (count - 1);
    return &slots[at];
}

const char *recording_string(wick_profile *profile, const char *string) {
    if (2 * profile->string_count >= profile->string_slots) {
        const size_t count = profile->string_slots ? 4 * profile->string_slots : 64;
        const char **slots = ARENA_NEW(&profile->memory, const char *, count);
        for (size_t i = 0; i < profile->string_slots; i++)
            if (profile->strings[i])
                *slot_of(slots, count, profile->strings[i]) = profile->strings[i];
        profile->strings = slots;
        profile->string_slots = count;
    }
    const char **slot = slot_of(profile->strings, profile->string_slots, string);
    if (!*slot) {
        *slot = arena_string(&profile->memory, string, strlen(string));
        profile->string_count++;
    }
    return *slot;
}

uint16_t recording_track(wick_profile *profile, size_t node_index, const char *name) {
    name = recording_string(profile, name);
    for (size_t i = profile->track_count; i-- > 0;)
        if (profile->tracks[i].node == node_index && profile->tracks[i].name == name) return i;
    if (profile->track_count == PROFILE_MAX_TRACKS)
        arena_raise(&profile->memory, WICK_LIMIT, "there are too many threads and streams");
    *ARENA_PUSH(&profile->memory, profile->tracks, profile->track_count) =
        (track){node_index, name, 0};
    return profile->track_count - 1;
}

size_t recording_node(wick_profile *profile, const char *name) {
    const node fresh = {recording_string(profile, name), 0};
    *ARENA_PUSH(&profile->memory, profile->nodes, profile->node_count) = fresh;
    return profile->node_count - 1;
}

typedef struct addition {
    wick_profile *profile;
    event *copy;
    size_t node_index;
    const char *track_name;
} addition;

static void take_strings(void *context) {
    const addition *job = context;
    event *copy = job->copy;
    copy->name = recording_string(job->profile, copy->name);
    if (copy->error) copy->error = recording_string(job->profile, copy->error);
    if (job->track_name)
        copy->track = recording_track(job->profile, job->node_index, job->track_name);
}

static bool make_room(wick_profile *profile) {
    if (profile->event_count < profile->event_capacity) return true;
    const size_t capacity = profile->event_capacity ? 2 * profile->event_capacity : 1024;
    event *grown =
        capacity > PROFILE_MAX_EVENTS ? NULL : realloc(profile->events, capacity * sizeof *grown);
    if (!grown) return false;
    profile->events = grown;
    profile->event_capacity = capacity;
    return true;
}

event *recording_add(wick_profile *profile, const event *original, size_t node_index,
                     const char *track_name) {
    if (make_room(profile)) {
        addition job = {profile, &profile->events[profile->event_count], node_index, track_name};
        *job.copy = *original;
        if (arena_try(&profile->memory, take_strings, &job) == WICK_OK)
            return &profile->events[profile->event_count++];
    }
    profile->dropped++;
    return NULL;
}

typedef struct warning {
    wick_profile *profile;
    char words[STATUS_MESSAGE_SIZE];
} warning;

static void add_warning(void *context) {
    warning *job = context;
    wick_profile *profile = job->profile;
    const char *words = recording_string(profile, job->words);
    for (size_t i = 0; i < profile->warning_count; i++)
        if (profile->warnings[i] == words) return;
    *ARENA_PUSH(&profile->memory, profile->warnings, profile->warning_count) = words;
}

void profile_warn(wick_profile *profile, const char *format, ...) {
    warning job = {.profile = profile};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(job.words, sizeof job.words, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&profile_lock);
    arena_try(&profile->memory, add_warning, &job);
    pthread_mutex_unlock(&profile_lock);
}
