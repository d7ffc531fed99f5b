// Progress on stderr, for work that is large or turns out to be slow.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A zeroed progress is ready.
typedef struct progress {
    int64_t done, total, shown;
    double start_time, shown_time;
    bool line_open;
} progress;

// The total may change at any time: a reduction can call for another pass over the data.
void progress_expect(progress *meter, int64_t bytes);
void progress_advance(progress *meter, int64_t bytes);
// Clears the terminal's line, for the next message.
void progress_end(progress *meter);
