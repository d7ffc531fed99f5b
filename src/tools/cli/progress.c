#include "tools/cli/progress.h"

#include "support/base/clock.h"

#include <stdio.h>
#include <unistd.h>

enum { LARGE_BYTES = 1000 * 1000 * 1000, SLOW_SECONDS = 2, LINES_IN_A_LOG = 10 };
static const double REDRAW_SECONDS = 0.2;

static double now(void) {
    return (double)now_nanoseconds() / SECOND;
}

void progress_expect(progress *meter, int64_t bytes) {
    if (meter->total == 0) meter->start_time = now();
    meter->total += bytes;
}

void progress_advance(progress *meter, int64_t bytes) {
    meter->done += bytes;
    const double time = now(), elapsed = time - meter->start_time;
    if (meter->total == 0 || (meter->total < LARGE_BYTES && elapsed < SLOW_SECONDS)) return;
    const bool terminal = isatty(STDERR_FILENO);
    if (terminal ? time - meter->shown_time < REDRAW_SECONDS
                 : meter->done - meter->shown < meter->total / LINES_IN_A_LOG)
        return;
    const double done = 1e-9 * (double)meter->done, total = 1e-9 * (double)meter->total;
    fprintf(stderr, "%swick: %.0f%% of %.1f GB read, at %.2f GB/s%s", terminal ? "\r" : "",
            100 * done / total, total, done / elapsed, terminal ? "\033[K" : "\n");
    meter->shown = meter->done;
    meter->shown_time = time;
    meter->line_open = terminal;
}

void progress_end(progress *meter) {
    if (meter->line_open) fputs("\r\033[K", stderr);
    meter->line_open = false;
}
