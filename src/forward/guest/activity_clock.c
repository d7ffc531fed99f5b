// A profiler's clock may count anything, such as the processor's ticks. Its rate is measured here,
// against this machine's steady clock, so the network's jitter moves a record but cannot stretch
// it.
#include "forward/guest/activity_clock.h"

#include "forward/calls.h"
#include "forward/guest/connection.h"
#include "support/base/clock.h"

#include <math.h>

#define MOST_DRIFT 2e-4 // Between two machines' clocks. More than that is jitter.
#define LEAST_BASELINE (5 * MILLISECOND)

typedef struct moment {
    int64_t steady;
    uint64_t profilers;
} moment;

static uint64_t real_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static uint64_t (*_Atomic profilers_clock)(void) = real_time;
static moment first, latest;
static clock_sample early, late;

uint64_t activity_now(void) {
    return profilers_clock();
}

int activity_timestamp(uint64_t *out) {
    if (!out) return libraries[LIBRARY_CUPTI].invalid;
    *out = activity_now();
    return 0;
}

int activity_set_clock(uint64_t (*clock)(void)) {
    if (!clock) return libraries[LIBRARY_CUPTI].invalid;
    if (atomic_exchange(&profilers_clock, clock) != clock) first = (moment){0};
    return 0;
}

// The thread may be interrupted between the two readings, so this takes the closest of a few.
static moment this_moment(void) {
    moment best = {0};
    for (int64_t i = 0, least = INT64_MAX; i < 5; i++) {
        const int64_t before = now_nanoseconds();
        const uint64_t profilers = activity_now();
        const int64_t gap = now_nanoseconds() - before;
        if (gap < least) best = (moment){before + gap / 2, profilers};
        if (gap < least) least = gap;
    }
    return best;
}

int align_clocks(void) {
    if (!first.steady) first = this_moment();
    PASS(read_workers_clock(&late));
    if (!early.after) early = late;
    if (now_nanoseconds() - first.steady < LEAST_BASELINE)
        nanosleep(&(struct timespec){.tv_nsec = LEAST_BASELINE}, NULL);
    latest = this_moment();
    return 0;
}

static int64_t lead_of(clock_sample sample) {
    return sample.before + (sample.after - sample.before) / 2 - sample.theirs;
}

uint64_t from_workers_clock(int64_t nanoseconds) {
    const double span = fmax((double)(late.theirs - early.theirs), 1);
    const double drift =
        fmin(fmax((double)(lead_of(late) - lead_of(early)) / span, -MOST_DRIFT), MOST_DRIFT);
    const double since_latest = (double)(nanoseconds + lead_of(late) - latest.steady) +
                                drift * (double)(nanoseconds - late.theirs);
    const double rate =
        (double)(latest.profilers - first.profilers) / (double)(latest.steady - first.steady);
    return latest.profilers + llround(rate * since_latest);
}
