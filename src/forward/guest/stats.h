// What `wick exec --stats` counts, and what `--profile` or the program's own profiler records. With
// none of them, a call pays for one load.
#pragma once

#include "forward/calls.h"
#include "support/profile/span.h"

#include <stdatomic.h>

extern atomic_bool stats_are_on;

typedef struct stats_scope {
    span timed;
    call_id outer;
    bool is_open, is_recorded;
} stats_scope;

stats_scope stats_open(call_id id);
void stats_close(stats_scope open, int status);

static inline stats_scope stats_begin(call_id id) {
    return stats_are_on ? stats_open(id) : (stats_scope){0};
}

static inline void stats_end(stats_scope open, int status) {
    if (open.is_open) stats_close(open, status);
}

// These count against the one of NVIDIA's functions that this thread is in.
void stats_add_bytes(size_t bytes);
void stats_add_wait(int64_t nanoseconds);

void stats_forget(void); // In a forked child.
void stats_report(void);
