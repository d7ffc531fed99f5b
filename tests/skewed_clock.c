// Under LD_PRELOAD, the steady clock is SKEW_SECONDS ahead, and gains SKEW_DRIFT of each second.
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { SECOND = 1000000000 };

static double skew, drift;
static int64_t origin;

static int64_t true_time(void) {
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static double setting(const char *name) {
    const char *value = getenv(name);
    return value ? strtod(value, NULL) : 0;
}

__attribute__((constructor)) static void read_settings(void) {
    skew = setting("SKEW_SECONDS");
    drift = setting("SKEW_DRIFT");
    origin = true_time();
}

int clock_gettime(clockid_t clock_id, struct timespec *tp) {
    if (clock_id != CLOCK_MONOTONIC) return (int)syscall(SYS_clock_gettime, clock_id, tp);
    const int64_t now = true_time();
    const int64_t shown = now + (int64_t)(skew * SECOND + drift * (double)(now - origin));
    *tp = (struct timespec){shown / SECOND, shown % SECOND};
    return 0;
}
