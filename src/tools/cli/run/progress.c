#include "support/base/clock.h"
#include "tools/cli/run/run.h"

#include <stdio.h>
#include <unistd.h>

enum { LARGE_BYTES = 1000 * 1000 * 1000, SLOW_SECONDS = 2, LINES_IN_A_LOG = 10 };
static const double REDRAW_SECONDS = 0.2;

void progress_show(void *progress_state, int64_t bytes_read, int64_t total_bytes) {
    progress *meter = progress_state;
    const double time = (double)now_nanoseconds() / SECOND;
    if (meter->start_time == 0) meter->start_time = time;
    const double elapsed = time - meter->start_time;
    if (total_bytes == 0 || (total_bytes < LARGE_BYTES && elapsed < SLOW_SECONDS)) return;
    // A small run can be slow only because it waits for a compiler, and then has nothing to show.
    if (bytes_read == total_bytes && meter->shown_bytes == 0) return;
    const bool terminal = isatty(STDERR_FILENO);
    if (terminal ? time - meter->shown_time < REDRAW_SECONDS
                 : bytes_read - meter->shown_bytes < total_bytes / LINES_IN_A_LOG)
        return;
    const double done = 1e-9 * (double)bytes_read, total = 1e-9 * (double)total_bytes;
    fprintf(stderr, "%swick: %.0f%% of %.1f GB read, at %.2f GB/s%s", terminal ? "\r" : "",
            100 * done / total, total, done / elapsed, terminal ? "\033[K" : "\n");
    meter->shown_bytes = bytes_read;
    meter->shown_time = time;
    meter->line_open = terminal;
}

void progress_end(progress *meter) {
    if (meter->line_open) fputs("\r\033[K", stderr);
    meter->line_open = false;
}
