#include "tools/measure/timing.h"

#include "runtime/device/device.h"
#include "support/base/clock.h"

#include <math.h>
#include <stdlib.h>

enum { BATCHES = 11, BATCH_MICROSECONDS = 4000 };

double now_microseconds(void) {
    return (double)now_nanoseconds() / 1e3;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median_of(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

typedef struct loop {
    const timed *of;
    size_t turn, batch_length;
    double batches[BATCHES];
} loop;

static wick_status time_batch(wick_device *device, loop *calls, size_t count, double *out_each) {
    const double start = now_microseconds();
    for (size_t i = 0; i < count; i++) TRY(calls->of->call(calls->of->context, calls->turn++));
    TRY(wick_synchronize(device, NULL));
    *out_each = (now_microseconds() - start) / (double)count;
    return WICK_OK;
}

static wick_status warm_up(wick_device *device, loop *calls) {
    double each;
    TRY(time_batch(device, calls, calls->of->turns ? calls->of->turns : 1, &each));
    for (calls->batch_length = 1;; calls->batch_length *= 2) {
        TRY(time_batch(device, calls, calls->batch_length, &each));
        if (each * (double)calls->batch_length >= BATCH_MICROSECONDS) return WICK_OK;
    }
}

wick_status time_calls(wick_device *device, timed *all, size_t count) {
    loop loops[TIMED_AT_ONCE];
    for (size_t i = 0; i < count; i++) {
        loops[i] = (loop){.of = &all[i]};
        TRY(warm_up(device, &loops[i]));
    }
    for (int batch = 0; batch < BATCHES; batch++)
        for (loop *calls = loops; calls < loops + count; calls++)
            TRY(time_batch(device, calls, calls->batch_length, &calls->batches[batch]));
    for (size_t i = 0; i < count; i++) all[i].microseconds = median_of(loops[i].batches, BATCHES);
    return WICK_OK;
}

size_t rotation_for(const wick_device *device, double bytes) {
    return bytes > 0 ? (size_t)fmin(ceil(4 * (double)device->cache_bytes / bytes), MOST_ROTATION)
                     : 1;
}
