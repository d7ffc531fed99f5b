#include "net/session/client_profile.h"

#include "net/session/client.h"
#include "support/base/clock.h"

#include <math.h>

enum { MOST_SAMPLES = 8 };

#define SAMPLING_TIME (20 * MILLISECOND)

// A time that no steady clock shows would overflow the arithmetic on it.
static int64_t get_time(decoder *in) {
    const uint64_t time = get_u64(in);
    return fail_if(in, time >> 60) ? 0 : (int64_t)time;
}

static void get_event(decoder *in, const merge *into) {
    event theirs = {.kind = get_below(in, EVENT_KIND_COUNT)};
    theirs.is_outermost = get_u8(in);
    theirs.call = get_u32(in);
    theirs.start = get_time(in);
    theirs.end = get_time(in);
    theirs.bytes = get_f64(in);
    theirs.name = get_string(in);
    theirs.kernel = get_string(in);
    if (!*theirs.kernel) theirs.kernel = NULL;
    theirs.error = get_string(in);
    if (!*theirs.error) theirs.error = NULL;
    const char *track_name = get_string(in);
    in->failed |= theirs.end < theirs.start || !isfinite(theirs.bytes);
    if (!in->failed) merge_add(into, &theirs, track_name);
}

// The first round trip also waits for whatever the worker was doing.
wick_status worker_read_clock(channel *line, clock_sample *out) {
    int64_t until = INT64_MAX;
    for (int i = 0; i < MOST_SAMPLES && now_nanoseconds() < until; i++) {
        clock_sample sample = {.before = now_nanoseconds()};
        frame reply;
        channel_begin(line, MESSAGE_READ_CLOCK, FRAME_WANTS_REPLY);
        TRY(ask(line, &reply));
        sample.after = now_nanoseconds();
        sample.theirs = get_time(&reply.body);
        TRY(finish_reply(line, &reply, MESSAGE_DONE));
        if (i == 0) until = sample.after + SAMPLING_TIME;
        if (i == 0 || sample.after - sample.before < out->after - out->before) *out = sample;
    }
    return WICK_OK;
}

static wick_status gather(channel *line, const char *name, merge *job) {
    frame reply;
    channel_begin(line, MESSAGE_STOP_PROFILE, FRAME_WANTS_REPLY);
    TRY(ask(line, &reply));
    while (reply.header.kind == MESSAGE_EVENTS) {
        while (reply.body.left > 0 && !reply.body.failed) get_event(&reply.body, job);
        TRY(finish_reply(line, &reply, MESSAGE_EVENTS));
        TRY(next_reply(line, &reply));
    }
    while (reply.body.left > 0 && !reply.body.failed)
        profile_warn(job->profile, "%s: %s", name, get_string(&reply.body));
    TRY(finish_reply(line, &reply, MESSAGE_DONE));
    return worker_read_clock(line, &job->late);
}

static void warn_of_loss(const merge *job) {
    profile_warn(job->profile, "a worker's events were lost: %s", wick_error_message());
}

void worker_profile_gather(channel *line, const char *name, merge *job) {
    if (job->profile) {
        job->late = job->early;
        const bool has_node = merge_begin(job, name) == WICK_OK;
        if (!has_node || gather(line, name, job) != WICK_OK) warn_of_loss(job);
        if (has_node) merge_end(job);
    }
    *job = (merge){0};
}

static wick_status start(channel *line, merge *job) {
    TRY(worker_read_clock(line, &job->early));
    put_u8(channel_begin(line, MESSAGE_START_PROFILE, 0), job->profile->activities);
    return channel_end(line, NULL, 0, NULL);
}

void worker_profile_start(channel *line, merge *job) {
    const span aligning = span_begin(EVENT_WAIT, "align clocks", 0);
    if (span_end(aligning, start(line, job)) != WICK_OK) {
        warn_of_loss(job);
        job->profile = NULL;
    }
}
