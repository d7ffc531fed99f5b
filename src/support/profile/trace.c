// A profile as Chrome's trace JSON. A machine is a process there, and a track is a thread.
#include "support/base/escape.h"
#include "support/base/io.h"
#include "support/profile/recording.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TRACE_VERSION = 1, PIECE_BYTES = 1 << 16 };

// Microseconds, with every nanosecond kept, so that spans which nest here nest there.
static void add_time(text *out, const char *key, int64_t nanoseconds) {
    text_print(out, ", \"%s\": %s%lld.%03lld", key, nanoseconds < 0 ? "-" : "",
               llabs(nanoseconds) / 1000, llabs(nanoseconds) % 1000);
}

static void begin_at(text *out, const wick_profile *profile, char phase, const event *where) {
    text_print(out, ",\n{\"ph\": \"%c\", \"pid\": %zu, \"tid\": %d", phase,
               profile->tracks[where->track].node + 1, where->track + PROFILE_MAX_TRACKS);
    add_time(out, "ts", where->start - profile->start);
}

static void add_arrow(text *out, const wick_profile *profile, const event *from, const event *to) {
    for (int is_head = 0; is_head < 2; is_head++) {
        begin_at(out, profile, is_head ? 'f' : 's', is_head ? to : from);
        text_print(out, ", \"cat\": \"cause\", \"name\": \"cause\", \"id\": %td%s}",
                   to - profile->events, is_head ? ", \"bp\": \"e\"" : "");
    }
}

static void add_event(text *out, const wick_profile *profile, const event *each) {
    begin_at(out, profile, 'X', each);
    add_time(out, "dur", each->end - each->start);
    text_print(out, ", \"cat\": \"%s\", \"name\": ", event_kind_names[each->kind]);
    add_quoted(out, each->name);
    text_print(out, ", \"args\": {\"call\": %u", each->call);
    if (each->bytes > 0) text_print(out, ", \"bytes\": %.0f", each->bytes);
    if (each->kernel) {
        text_print(out, ", \"kernel\": ");
        add_quoted(out, each->kernel);
    }
    if (each->error) {
        text_print(out, ", \"error\": ");
        add_quoted(out, each->error);
    }
    text_print(out, "%s}}", each->is_cut ? ", \"unfinished\": true" : "");
    const event *call =
        each->call && each->call <= profile->event_count ? &profile->events[each->call - 1] : NULL;
    if (call && call != each && each->is_outermost && event_is_shown(call))
        add_arrow(out, profile, call, each);
}

static void add_heading(text *out, const wick_profile *profile) {
    text_print(out, "{\"otherData\": {\"format\": \"wick-trace\", \"version\": %d, \"warnings\": [",
               TRACE_VERSION);
    for (size_t i = 0; i < profile->warning_count; i++) {
        text_print(out, i ? ", " : "");
        add_quoted(out, profile->warnings[i]);
    }
    text_print(out, "]},\n\"displayTimeUnit\": \"ns\", \"traceEvents\": [");
    for (size_t i = 0; i < profile->node_count; i++) {
        text_print(
            out,
            "%s\n{\"ph\": \"M\", \"pid\": %zu, \"name\": \"process_name\", \"args\": {\"name\": ",
            i ? "," : "", i + 1);
        add_quoted(out, profile->nodes[i].name);
        add_time(out, "clock_offset_us", profile->nodes[i].clock_offset);
        text_print(out, "}}");
    }
    for (size_t i = 0; i < profile->track_count; i++) {
        text_print(out,
                   ",\n{\"ph\": \"M\", \"pid\": %zu, \"tid\": %zu, \"name\": \"thread_name\", "
                   "\"args\": {\"name\": ",
                   profile->tracks[i].node + 1, i + PROFILE_MAX_TRACKS);
        add_quoted(out, profile->tracks[i].name);
        text_print(out, "}}");
    }
    for (size_t i = 0; i < profile->warning_count; i++) {
        text_print(out, ",\n{\"ph\": \"i\", \"s\": \"p\", \"pid\": 1, \"tid\": 1, \"ts\": 0, "
                        "\"cat\": \"warning\", \"name\": ");
        add_quoted(out, profile->warnings[i]);
        text_print(out, "}");
    }
}

// Sets errno if it fails.
static bool write_trace(const wick_profile *profile, int file) {
    text out = {0};
    bool is_sound = true;
    add_heading(&out, profile);
    for (size_t i = 0; is_sound && i <= profile->event_count; i++) {
        const bool is_last = i == profile->event_count;
        if (is_last) text_print(&out, "\n]}\n");
        if (!is_last && event_is_shown(&profile->events[i]))
            add_event(&out, profile, &profile->events[i]);
        if (!is_last && out.length < PIECE_BYTES) continue;
        is_sound = !out.failed && write_all(file, out.data, out.length);
        out.length = 0;
    }
    text_release(&out);
    return close(file) == 0 && is_sound;
}

static bool replace_file(const wick_profile *profile, const char *path) {
    struct stat existing;
    if (lstat(path, &existing) == 0 && !S_ISREG(existing.st_mode)) { // Such as a link or a pipe.
        const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, DEFFILEMODE);
        return file >= 0 && write_trace(profile, file);
    }
    char temporary[PATH_MAX + 32];
    snprintf(temporary, sizeof temporary, "%s.%d.part", path, gettid());
    const int file = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
    if (file < 0) return false;
    if (write_trace(profile, file) && rename(temporary, path) == 0) return true;
    const int cause = errno;
    unlink(temporary);
    errno = cause;
    return false;
}

wick_status wick_profile_write(const wick_profile *profile, const char *path) {
    if (!profile || !path) return FAIL(WICK_INVALID, "the profile or the path is NULL");
    if (!profile->has_stopped) return FAIL(WICK_INVALID, "the profile is still running");
    return replace_file(profile, path)
               ? WICK_OK
               : FAIL(WICK_IO, "cannot write %s: %s", path, strerror(errno));
}
