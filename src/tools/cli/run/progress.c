#include "support/base/clock.h"
#include "tools/cli/run/run.h"

#include <stdio.h>
#include <unistd.h>

enum { LARGE_BYTES = 1000 * 1000 * 1000, SLOW_SECONDS = 2, LINES_IN_A_LOG = 10 };
static const double REDRAW_SECONDS = 0.2;

static int64_t shown_bytes;
static double start_time, shown_time;
static bool is_line_open;

void progress_show(int64_t bytes_read, int64_t total_bytes) {
    const double time = (double)now_nanoseconds() / SECOND;
    if (start_time == 0) start_time = time;
    const double elapsed = time - start_time;
    if (total_bytes == 0 || (total_bytes < LARGE_BYTES && elapsed < SLOW_SECONDS)) return;
    // A small run can be slow only because it waits for a compiler, and then has nothing to show.
    if (bytes_read == total_bytes && shown_bytes == 0) return;
    const bool terminal = isatty(STDERR_FILENO);
    if (terminal ? time - shown_time < REDRAW_SECONDS
                 : bytes_read - shown_bytes < total_bytes / LINES_IN_A_LOG)
        return;
    const double done = 1e-9 * (double)bytes_read, total = 1e-9 * (double)total_bytes;
    fprintf(stderr, "%swick: %.0f%% of %.1f GB read, at %.2f GB/s%s", terminal ? "\r" : "",
            100 * done / total, total, done / elapsed, terminal ? "\033[K" : "\n");
    shown_bytes = bytes_read;
    shown_time = time;
    is_line_open = terminal;
}

void progress_end(void) {
    if (is_line_open) fputs("\r\033[K", stderr);
    is_line_open = false;
}
