// Starting and stopping a profile.
#include "support/nvidia/driver.h"
#include "support/profile/recording.h"

#include <stdlib.h>

static void release(wick_profile *profile) {
    pthread_mutex_destroy(&profile->stopping);
    arena_release(&profile->memory);
    text_release(&profile->summary);
    for (size_t i = 0; i < profile->string_slots; i++) free(profile->strings[i]);
    free(profile->strings);
    free(profile->events);
    free(profile->tracks);
    free(profile->nodes);
    free(profile->warnings);
    free(profile->sources);
    free(profile);
}

wick_status wick_profile_start(unsigned activities, wick_profile **out_profile) {
    if (!out_profile) return FAIL(WICK_INVALID, "out_profile is NULL");
    *out_profile = NULL;
    if (activities > (WICK_PROFILE_CPU | WICK_PROFILE_CUDA))
        return FAIL(WICK_INVALID, "%u is not a set of activities", activities);
    wick_profile *profile = calloc(1, sizeof *profile);
    if (!profile) return FAIL_NO_MEMORY();
    pthread_mutex_init(&profile->stopping, NULL);
    profile->activities = activities;
    wick_status status = recording_add_node(profile, "caller");
    if (status == WICK_OK) status = profile_begin(profile);
    if (status == WICK_OK)
        *out_profile = profile;
    else
        release(profile);
    return status;
}

static bool is_local(const wick_profile *profile, const event *each, event_kind kind) {
    return each->kind == kind && profile->tracks[each->track].node == CALLER_NODE;
}

// The CPU's kernels are always recorded, since only the end shows whether a GPU had any. Each
// worker has decided for itself.
static void settle_activities(wick_profile *profile) {
    bool used_cpu = false, used_gpu = false;
    for (size_t i = 0; i < profile->event_count; i++) {
        used_cpu |= is_local(profile, &profile->events[i], EVENT_CPU);
        used_gpu |= is_local(profile, &profile->events[i], EVENT_CUDA);
    }
    if ((profile->activities & WICK_PROFILE_CUDA) && !used_gpu &&
        (used_cpu || (profile->source_count == 0 && cuda_gpu_count() == 0)))
        profile_warn(profile,
                     "CUDA timings were asked for, but %s, so the CPU was profiled instead",
                     cuda_gpu_count() ? "no kernel ran on a GPU" : "CUDA is not available");
    for (size_t i = 0;
         profile->activities == WICK_PROFILE_CUDA && used_gpu && i < profile->event_count; i++)
        if (is_local(profile, &profile->events[i], EVENT_CPU)) profile->events[i].end = 0;
}

wick_status wick_profile_stop(wick_profile *profile) {
    if (!profile) return FAIL(WICK_INVALID, "the profile is NULL");
    wick_status status = WICK_OK;
    pthread_mutex_lock(&profile->stopping);
    if (!profile->has_stopped) {
        profile_end(profile);
        settle_activities(profile);
        if (profile->dropped)
            profile_warn(profile, "%llu events were dropped: a profile holds %d",
                         (unsigned long long)profile->dropped, PROFILE_MAX_EVENTS);
        status = profile_summarise(profile);
        profile->has_stopped = true;
    }
    pthread_mutex_unlock(&profile->stopping);
    return status;
}

void wick_profile_destroy(wick_profile *profile) {
    if (!profile) return;
    wick_profile_stop(profile);
    release(profile);
}
