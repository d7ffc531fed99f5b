#include "support/profile/merge.h"

#include "support/base/numbers.h"

#include <math.h>

#define USUAL_DRIFT 1e-4

wick_status merge_begin(merge *job, const char *node_name) {
    pthread_mutex_lock(&profile_lock);
    job->node = job->profile->node_count;
    job->first_event = job->profile->event_count;
    const wick_status status = recording_add_node(job->profile, node_name);
    pthread_mutex_unlock(&profile_lock);
    return status;
}

// The two ways of a round trip are taken to be equally long.
static int64_t offset_of(clock_sample sample) {
    return sample.theirs - sample.before - (sample.after - sample.before) / 2;
}

// Over a short profile the samples' own error would pass for drift, and stretch every span. So more
// than a crystal's is believed only as far as that error cannot explain it.
static double drift_of(const merge *job) {
    const clock_sample early = job->early, late = job->late;
    const double apart = (double)(late.theirs - early.theirs),
                 gained = (double)(offset_of(late) - offset_of(early));
    const double doubt = (double)(early.after - early.before + late.after - late.before) / 2;
    const double believed = fmax(fabs(gained) - doubt, fmin(fabs(gained), USUAL_DRIFT * apart));
    return apart > 0 ? copysign(fmin(believed / apart, 1), gained) : 0;
}

static int64_t on_our_clock(const merge *job, double drift, int64_t theirs) {
    return theirs - offset_of(job->early) - (int64_t)(drift * (double)(theirs - job->early.theirs));
}

void merge_add(const merge *job, const event *theirs, const char *track_name) {
    event ours = *theirs;
    pthread_mutex_lock(&profile_lock);
    if (ours.call > job->first_event) ours.call = 0;
    recording_add(job->profile, &ours, job->node, track_name);
    pthread_mutex_unlock(&profile_lock);
}

static bool is_theirs(const merge *job, const event *each) {
    return job->profile->tracks[each->track].node == job->node;
}

// The caller's event, if this is the worker's taking up of it.
static const event *request_behind(const merge *job, size_t index) {
    const event *each = &job->profile->events[index];
    return is_theirs(job, each) && each->is_outermost && each->call && each->kind != EVENT_CUDA
               ? &job->profile->events[each->call - 1]
               : NULL;
}

static bool saw_the_end(const event *call) {
    return call->kind == EVENT_WAIT && call->end && !call->is_cut && !call->error;
}

// The two ways differ, by up to a round trip. But every call narrows the offset down: its work
// starts after it does, and ends before it if it waits.
static int64_t least_correction(const merge *job) {
    int64_t least = INT64_MIN, most = INT64_MAX;
    for (size_t i = job->first_event; i < job->profile->event_count; i++) {
        const event *work = &job->profile->events[i], *call = request_behind(job, i);
        if (call) least = max_i64(least, call->start - work->start);
        if (call && saw_the_end(call)) most = min_i64(most, call->end - work->end);
    }
    return max_i64(least, min_i64(most, 0));
}

static void add_flights(const merge *job) {
    wick_profile *profile = job->profile;
    event flight = {.name = "in flight", .kind = EVENT_FLIGHT, .start = INT64_MAX};
    const char *track_name = profile->nodes[job->node].name;
    const size_t count = profile->event_count;
    for (size_t i = job->first_event; i <= count; i++) {
        const event *call = i < count ? request_behind(job, i) : NULL;
        if (call) flight.start = min_i64(flight.start, max_i64(call->start, flight.end));
        const int64_t end = i == count                  ? job->late.after
                            : call && saw_the_end(call) ? call->end
                                                        : 0;
        if (end <= flight.start) continue;
        flight.end = end;
        recording_add(profile, &flight, CALLER_NODE, track_name);
        flight.start = INT64_MAX;
    }
}

void merge_end(const merge *job) {
    wick_profile *profile = job->profile;
    pthread_mutex_lock(&profile_lock);
    const double drift = drift_of(job);
    event *const end = profile->events + profile->event_count;
    for (event *each = profile->events + job->first_event; each < end; each++)
        if (is_theirs(job, each)) {
            each->start = on_our_clock(job, drift, each->start);
            each->end = on_our_clock(job, drift, each->end);
        }
    const int64_t correction = least_correction(job);
    for (event *each = profile->events + job->first_event; each < end; each++)
        if (is_theirs(job, each)) {
            each->start += correction;
            each->end += correction;
        }
    profile->nodes[job->node].clock_offset = offset_of(job->early) - correction;
    add_flights(job);
    pthread_mutex_unlock(&profile_lock);
}
