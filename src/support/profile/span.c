// A span has its event from the start, so a stop on another thread finds even those that are open.
#include "support/base/clock.h"
#include "support/base/numbers.h"
#include "support/base/table.h"
#include "support/profile/recording.h"

#include <stdio.h>
#include <unistd.h>

atomic_uint profile_generation;
const foreign_profiler *_Atomic host_profiler;

// It stays current while its collectors run, after the generation has gone back to 0.
static wick_profile *current;
static atomic_bool wants_cuda;

typedef struct thread_state {
    uint32_t generation, call, depth;
    uint16_t track;
    bool has_track, acts_for_client;
} thread_state;

static thread_state *this_thread(uint32_t generation) {
    static _Thread_local thread_state state;
    if (state.generation != generation) state = (thread_state){.generation = generation};
    return &state;
}

static span span_of(const event *added) {
    return added ? (span){current->generation, added - current->events} : (span){0};
}

static event *event_of(span open) {
    return current && current->generation == open.generation ? &current->events[open.index] : NULL;
}

static span open_locked(event_kind kind, const char *name, double bytes) {
    thread_state *own = this_thread(current->generation);
    char track_name[32];
    if (!own->has_track) snprintf(track_name, sizeof track_name, "thread %d", gettid());
    const event fresh = {.bytes = bytes,
                         .name = name,
                         .track = own->track,
                         .kind = kind,
                         .is_outermost = !own->depth};
    event *added = recording_add(current, &fresh, CALLER_NODE, own->has_track ? NULL : track_name);
    if (!added) return (span){0};
    own->track = added->track;
    own->has_track = true;
    if (own->depth++ == 0 && !own->acts_for_client) own->call = current->event_count;
    added->call = own->call;
    added->start = now_nanoseconds();
    return span_of(added);
}

span span_open(event_kind kind, const char *name, double bytes) {
    pthread_mutex_lock(&profile_lock);
    const span opened = profile_generation ? open_locked(kind, name, bytes) : (span){0};
    pthread_mutex_unlock(&profile_lock);
    return opened;
}

void span_close(span open, wick_status status) {
    const int64_t now = now_nanoseconds();
    pthread_mutex_lock(&profile_lock);
    event *ended = event_of(open);
    if (ended && !ended->end) {
        ended->end = now;
        if (status != WICK_OK) ended->error = recording_string(current, wick_error_message());
        thread_state *own = this_thread(open.generation);
        if (--own->depth == 0) own->call = 0;
    }
    pthread_mutex_unlock(&profile_lock);
}

void span_name_kernel(span open, const char *kernel) {
    if (!open.generation) return;
    pthread_mutex_lock(&profile_lock);
    event *named = event_of(open);
    if (named) named->kernel = recording_string(current, kernel);
    pthread_mutex_unlock(&profile_lock);
}

uint32_t profile_current_call(void) {
    return this_thread(profile_generation)->call;
}

void profile_act_for(uint32_t call) {
    thread_state *own = this_thread(profile_generation);
    if (own->depth == 0) {
        own->call = call;
        own->acts_for_client = true;
    }
}

bool profile_wants_cuda(void) {
    return profile_is_on() && wants_cuda;
}

span span_defer(const char *track_name, const char *name, double bytes) {
    const event queued = {.start = now_nanoseconds(),
                          .bytes = bytes,
                          .name = name,
                          .call = profile_current_call(),
                          .kind = EVENT_CUDA,
                          .is_outermost = true};
    pthread_mutex_lock(&profile_lock);
    const span deferred = span_of(
        profile_generation ? recording_add(current, &queued, CALLER_NODE, track_name) : NULL);
    pthread_mutex_unlock(&profile_lock);
    return deferred;
}

// The length is the GPU's own measure. The start is an estimate, which must not put the kernel
// before its launch, or before the end of the stream's previous one.
void span_settle(span deferred, int64_t start, int64_t end) {
    pthread_mutex_lock(&profile_lock);
    event *kernel = event_of(deferred);
    if (kernel) {
        track *stream = &current->tracks[kernel->track];
        kernel->start = max_i64(max_i64(kernel->start, stream->settled_until), start);
        stream->settled_until = kernel->end = kernel->start + (end - start);
    }
    pthread_mutex_unlock(&profile_lock);
}

wick_profile *profile_enlist(profile_collector *collect, void *context) {
    pthread_mutex_lock(&profile_lock);
    wick_profile *joined = profile_generation ? current : NULL;
    const struct source fresh = {collect, context};
    if (joined && !TABLE_APPEND(joined->sources, joined->source_count, &fresh)) joined = NULL;
    pthread_mutex_unlock(&profile_lock);
    return joined;
}

// ---- Starting and stopping ----

static void lock_profile(void) {
    pthread_mutex_lock(&profile_lock);
}

static void unlock_profile(void) {
    pthread_mutex_unlock(&profile_lock);
}

// The sources are the parent's GPUs and workers.
static void abandon_in_child(void) {
    if (current) current->source_count = 0;
    current = NULL;
    profile_generation = 0;
    unlock_profile();
}

static void watch_forks(void) {
    pthread_atfork(lock_profile, unlock_profile, abandon_in_child);
}

wick_status profile_begin(wick_profile *fresh) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static uint32_t latest;
    pthread_once(&once, watch_forks);
    lock_profile();
    const bool is_free = !current;
    if (is_free) {
        current = fresh;
        wants_cuda = fresh->activities != WICK_PROFILE_CPU;
        fresh->start = now_nanoseconds();
        profile_generation = fresh->generation = ++latest;
    }
    unlock_profile();
    return is_free ? WICK_OK : FAIL(WICK_INVALID, "another profile is running");
}

void profile_end(wick_profile *running) {
    lock_profile();
    if (current == running) profile_generation = 0;
    running->end = now_nanoseconds();
    for (size_t i = 0; i < running->event_count; i++) {
        event *each = &running->events[i];
        if (!each->end && each->kind != EVENT_CUDA) {
            each->end = running->end;
            each->is_cut = true;
        }
    }
    unlock_profile();
    for (size_t i = 0; i < running->source_count; i++)
        running->sources[i].collect(running->sources[i].context, running);
    lock_profile();
    if (current == running) current = NULL;
    unlock_profile();
}
