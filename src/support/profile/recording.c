#include "support/profile/recording.h"

#include "support/base/numbers.h"
#include "support/base/table.h"

#include <stdio.h>
#include <stdlib.h>

pthread_mutex_t profile_lock = PTHREAD_MUTEX_INITIALIZER;

#define NAME(id, name) name,
const char *const event_kind_names[EVENT_KIND_COUNT] = {EVENT_KINDS(NAME)};
#undef NAME

static char **slot_of(char **slots, size_t count, const char *string) {
    size_t at = hash_bytes(0, string, strlen(string)) & (count - 1);
    while (slots[at] && strcmp(slots[at], string) != 0) at = (at + 1) & (count - 1);
    return &slots[at];
}

const char *recording_string(wick_profile *profile, const char *string) {
    if (2 * profile->string_count >= profile->string_slots) {
        const size_t count = profile->string_slots ? 4 * profile->string_slots : 64;
        char **slots = calloc(count, sizeof *slots);
        if (!slots) return NULL;
        for (size_t i = 0; i < profile->string_slots; i++)
            if (profile->strings[i])
                *slot_of(slots, count, profile->strings[i]) = profile->strings[i];
        free(profile->strings);
        profile->strings = slots;
        profile->string_slots = count;
    }
    char **slot = slot_of(profile->strings, profile->string_slots, string);
    if (!*slot) {
        *slot = strdup(string);
        profile->string_count += *slot != NULL;
    }
    return *slot;
}

// Adds the track if it is new. Gives -1 if there is no room for it.
static int find_track(wick_profile *profile, size_t node_index, const char *name) {
    const track wanted = {node_index, recording_string(profile, name), 0};
    for (int i = (int)profile->track_count - 1; i >= 0; i--)
        if (profile->tracks[i].node == node_index && profile->tracks[i].name == wanted.name)
            return i;
    const bool is_added = wanted.name && profile->track_count < PROFILE_MAX_TRACKS &&
                          TABLE_APPEND(profile->tracks, profile->track_count, &wanted);
    return is_added ? (int)profile->track_count - 1 : -1;
}

wick_status recording_add_node(wick_profile *profile, const char *name) {
    const node fresh = {recording_string(profile, name), 0};
    if (fresh.name && TABLE_APPEND(profile->nodes, profile->node_count, &fresh)) return WICK_OK;
    return FAIL_NO_MEMORY();
}

event *recording_add(wick_profile *profile, const event *original, size_t node_index,
                     const char *track_name) {
    const int track_index =
        track_name ? find_track(profile, node_index, track_name) : original->track;
    event copy = *original;
    copy.track = track_index;
    copy.name = recording_string(profile, original->name);
    if (original->kernel) copy.kernel = recording_string(profile, original->kernel);
    if (original->error) copy.error = recording_string(profile, original->error);
    const bool is_whole = track_index >= 0 && copy.name && (copy.error || !original->error);
    if (is_whole && profile->event_count < PROFILE_MAX_EVENTS &&
        TABLE_APPEND(profile->events, profile->event_count, &copy))
        return &profile->events[profile->event_count - 1];
    profile->dropped++;
    return NULL;
}

void profile_warn(wick_profile *profile, const char *format, ...) {
    char words[STATUS_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&profile_lock);
    const char *kept = recording_string(profile, words);
    bool is_new = kept != NULL;
    for (size_t i = 0; i < profile->warning_count; i++) is_new &= profile->warnings[i] != kept;
    if (is_new) TABLE_APPEND(profile->warnings, profile->warning_count, &kept);
    pthread_mutex_unlock(&profile_lock);
}
