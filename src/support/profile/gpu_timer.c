#include "support/profile/gpu_timer.h"

#include "support/base/clock.h"
#include "support/nvidia/context.h"

#include <stdio.h>
#include <stdlib.h>

enum { ANCHOR_TRIES = 3, PENDING_BEFORE_HARVEST = 256 };

// The driver gives differences as floats, and the two clocks drift. Within this, neither shows.
#define ANCHOR_LIFE (50 * MILLISECOND)

// The host sees an event soon after the GPU has passed it, so the quickest try is the best.
static wick_status make_anchor(gpu_timer *timer, anchor *out) {
    if (!timer->quiet) TRY_CUDA(StreamCreate, &timer->quiet, CU_STREAM_NON_BLOCKING);
    int64_t quickest = INT64_MAX;
    CUresult result = CUDA_SUCCESS;
    for (int i = 0; i < ANCHOR_TRIES && result == CUDA_SUCCESS; i++) {
        CUevent tried;
        if ((result = cuda_EventCreate(&tried, CU_EVENT_DEFAULT)) != CUDA_SUCCESS) break;
        const int64_t before = now_nanoseconds();
        result = cuda_EventRecord(tried, timer->quiet);
        if (result == CUDA_SUCCESS) result = cuda_EventSynchronize(tried);
        const int64_t taken = now_nanoseconds() - before;
        CUevent loser = tried;
        if (result == CUDA_SUCCESS && taken < quickest) {
            loser = out->event;
            *out = (anchor){tried, before + taken / 2};
            quickest = taken;
        }
        if (loser) cuda_EventDestroy(loser);
    }
    return out->event ? WICK_OK : cuda_check(result, "reading the GPU's clock");
}

static void drop_anchor(gpu_timer *timer) {
    if (timer->newest && timer->newest->since.event == timer->latest.event)
        timer->newest->owns_anchor = true;
    else if (timer->latest.event)
        cuda_EventDestroy(timer->latest.event);
    timer->latest = (anchor){0};
}

static wick_status settle(const timed_kernel *done) {
    float delay, length;
    TRY_CUDA(EventSynchronize, done->end);
    TRY_CUDA(EventElapsedTime, &delay, done->since.event, done->start);
    TRY_CUDA(EventElapsedTime, &length, done->start, done->end);
    const int64_t start = done->since.time + (int64_t)((double)delay * MILLISECOND);
    span_settle(done->deferred, start, start + (int64_t)((double)length * MILLISECOND));
    return WICK_OK;
}

static void warn_of_loss(const gpu_timer *timer) {
    profile_warn(timer->profile, "kernels on cuda:%d could not be timed: %s", timer->ordinal,
                 wick_error_message());
}

static void retire_oldest(gpu_timer *timer) {
    timed_kernel *done = timer->oldest;
    if (settle(done) != WICK_OK) warn_of_loss(timer);
    if (done->owns_anchor) cuda_EventDestroy(done->since.event);
    if (!(timer->oldest = done->next)) timer->newest = NULL;
    done->next = timer->spares;
    timer->spares = done;
    timer->pending--;
}

static void collect(void *context, wick_profile *profile) {
    (void)profile;
    gpu_timer *timer = context;
    context_scope call;
    pthread_mutex_lock(&timer->lock);
    const wick_status status = context_enter(timer->context, timer->ordinal, true, &call);
    drop_anchor(timer);
    while (timer->oldest) retire_oldest(timer);
    context_leave(&call, status);
    timer->profile = NULL;
    pthread_mutex_unlock(&timer->lock);
}

// Leaves a spare at the head of their list, and an anchor for it.
static wick_status prepare_spare(gpu_timer *timer) {
    while (timer->pending >= PENDING_BEFORE_HARVEST &&
           cuda_EventQuery(timer->oldest->end) == CUDA_SUCCESS)
        retire_oldest(timer);
    if (now_nanoseconds() - timer->latest.time > ANCHOR_LIFE) drop_anchor(timer);
    if (!timer->latest.event) TRY(make_anchor(timer, &timer->latest));
    if (!timer->spares && !(timer->spares = calloc(1, sizeof *timer->spares)))
        return FAIL_NO_MEMORY();
    timed_kernel *spare = timer->spares;
    if (!spare->start) TRY_CUDA(EventCreate, &spare->start, CU_EVENT_DEFAULT);
    if (!spare->end) TRY_CUDA(EventCreate, &spare->end, CU_EVENT_DEFAULT);
    return WICK_OK;
}

void gpu_timer_initialise(gpu_timer *timer, CUcontext context, int ordinal) {
    timer->context = context;
    timer->ordinal = ordinal;
    pthread_mutex_init(&timer->lock, NULL);
}

bool gpu_timer_begin(gpu_timer *timer, CUstream stream, const char *name, double bytes) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream) cuda_StreamIsCapturing(stream, &capture);
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return false;
    pthread_mutex_lock(&timer->lock);
    if (!timer->profile) timer->profile = profile_enlist(collect, timer);
    if (timer->profile && prepare_spare(timer) == WICK_OK) {
        char track[64];
        snprintf(track, sizeof track, "cuda:%d stream %#llx", timer->ordinal,
                 (unsigned long long)(uintptr_t)stream);
        timer->spares->deferred = span_defer(track, name, bytes);
        if (cuda_check(cuda_EventRecord(timer->spares->start, stream), "cuEventRecord") == WICK_OK)
            return true;
    }
    if (timer->profile) warn_of_loss(timer);
    pthread_mutex_unlock(&timer->lock);
    return false;
}

void gpu_timer_name_kernel(gpu_timer *timer, const char *kernel) {
    span_name_kernel(timer->spares->deferred, kernel);
}

void gpu_timer_end(gpu_timer *timer, CUstream stream, bool was_launched) {
    timed_kernel *queued = timer->spares;
    if (was_launched && cuda_EventRecord(queued->end, stream) == CUDA_SUCCESS) {
        timer->spares = queued->next;
        queued->since = timer->latest;
        queued->owns_anchor = false;
        queued->next = NULL;
        *(timer->newest ? &timer->newest->next : &timer->oldest) = queued;
        timer->newest = queued;
        timer->pending++;
    }
    pthread_mutex_unlock(&timer->lock);
}
