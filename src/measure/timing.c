#include "measure/timing.h"

#include "device/device.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

enum { BATCHES = 7, BATCH_MICROSECONDS = 4000, MOST_SETS = 128 };

double now_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median_of(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

typedef struct loop {
    wick_device *device;
    timed_call *call;
    void *context;
    size_t turn;
} loop;

static wick_status time_batch(loop *calls, size_t count, double *out_each) {
    const double start = now_microseconds();
    for (size_t i = 0; i < count; i++) TRY(calls->call(calls->context, calls->turn++));
    TRY(wick_synchronize(calls->device, NULL));
    *out_each = (now_microseconds() - start) / (double)count;
    return WICK_OK;
}

wick_status time_calls(wick_device *device, timed_call *call, void *context, size_t turns,
                       double *out_microseconds) {
    loop calls = {device, call, context, 0};
    double each, batches[BATCHES];
    TRY(time_batch(&calls, turns, &each));
    size_t count = 1;
    for (;; count *= 2) {
        TRY(time_batch(&calls, count, &each));
        if (each * (double)count >= BATCH_MICROSECONDS) break;
    }
    for (int i = 0; i < BATCHES; i++) TRY(time_batch(&calls, count, &batches[i]));
    *out_microseconds = median_of(batches, BATCHES);
    return WICK_OK;
}

size_t rotation_for(const wick_device *device, double bytes) {
    return bytes > 0 ? (size_t)fmin(ceil(4 * (double)device->cache_bytes / bytes), MOST_SETS) : 1;
}
