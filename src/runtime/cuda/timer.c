#include "runtime/cuda/context.h"
#include "support/base/clock.h"

#include <stdio.h>
#include <stdlib.h>

enum { ANCHOR_TRIES = 3, PENDING_BEFORE_HARVEST = 256 };

// The driver gives differences as floats, and the two clocks drift. Within this, neither shows.
#define ANCHOR_LIFE (50 * MILLISECOND)

// The host sees an event soon after the GPU has passed it, so the quickest try is the best.
static wick_status make_anchor(cuda_timer *timer, anchor *out) {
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
        if (result == CUDA_SUCCESS && taken < quickest)
            loser = out->event, *out = (anchor){tried, before + taken / 2}, quickest = taken;
        if (loser) cuda_EventDestroy(loser);
    }
    return out->event ? WICK_OK : cuda_check(result, "reading the GPU's clock");
}

static void drop_anchor(cuda_timer *timer) {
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

static void warn_of_loss(const cuda_device *device) {
    profile_warn(device->timer.profile, "kernels on %s could not be timed: %s", device->base.name,
                 wick_error_message());
}

static void retire_oldest(cuda_device *device) {
    cuda_timer *timer = &device->timer;
    timed_kernel *done = timer->oldest;
    if (settle(done) != WICK_OK) warn_of_loss(device);
    if (done->owns_anchor) cuda_EventDestroy(done->since.event);
    if (!(timer->oldest = done->next)) timer->newest = NULL;
    done->next = timer->spares, timer->spares = done;
    timer->pending--;
}

static void collect(void *context, wick_profile *profile) {
    (void)profile;
    cuda_device *device = context;
    cuda_timer *timer = &device->timer;
    visit call;
    pthread_mutex_lock(&timer->lock);
    const wick_status status = visit_begin(device, true, &call);
    drop_anchor(timer);
    while (timer->oldest) retire_oldest(device);
    visit_end(&call, status);
    timer->profile = NULL;
    pthread_mutex_unlock(&timer->lock);
}

// Leaves a spare at the head of their list, and an anchor for it.
static wick_status prepare_spare(cuda_device *device) {
    cuda_timer *timer = &device->timer;
    while (timer->pending >= PENDING_BEFORE_HARVEST &&
           cuda_EventQuery(timer->oldest->end) == CUDA_SUCCESS)
        retire_oldest(device);
    if (now_nanoseconds() - timer->latest.time > ANCHOR_LIFE) drop_anchor(timer);
    if (!timer->latest.event) TRY(make_anchor(timer, &timer->latest));
    if (!timer->spares && !(timer->spares = calloc(1, sizeof *timer->spares)))
        return FAIL_NO_MEMORY();
    timed_kernel *spare = timer->spares;
    if (!spare->start) TRY_CUDA(EventCreate, &spare->start, CU_EVENT_DEFAULT);
    if (!spare->end) TRY_CUDA(EventCreate, &spare->end, CU_EVENT_DEFAULT);
    return WICK_OK;
}

bool cuda_timer_begin(cuda_device *device, CUstream stream, const char *name, double bytes) {
    cuda_timer *timer = &device->timer;
    if (cuda_is_capturing(&device->base, stream)) return false;
    pthread_mutex_lock(&timer->lock);
    if (!timer->profile) timer->profile = profile_enlist(collect, device);
    if (timer->profile && prepare_spare(device) == WICK_OK) {
        char track[64];
        snprintf(track, sizeof track, "%.16s stream %#llx", device->base.name,
                 (unsigned long long)(uintptr_t)stream);
        timer->spares->deferred = span_defer(track, name, bytes);
        if (cuda_check(cuda_EventRecord(timer->spares->start, stream), "cuEventRecord") == WICK_OK)
            return true;
    }
    if (timer->profile) warn_of_loss(device);
    pthread_mutex_unlock(&timer->lock);
    return false;
}

void cuda_timer_end(cuda_device *device, CUstream stream, bool was_launched) {
    cuda_timer *timer = &device->timer;
    timed_kernel *queued = timer->spares;
    if (was_launched && cuda_EventRecord(queued->end, stream) == CUDA_SUCCESS) {
        timer->spares = queued->next;
        queued->since = timer->latest, queued->owns_anchor = false, queued->next = NULL;
        *(timer->newest ? &timer->newest->next : &timer->oldest) = queued;
        timer->newest = queued;
        timer->pending++;
    }
    pthread_mutex_unlock(&timer->lock);
}
