// What `wick exec --stats` counts, and `--profile` records. With neither, a call pays for one load.
#pragma once

#include "forward/calls.h"
#include "support/profile/span.h"

extern bool is_tallying;

typedef struct tally {
    span timed;
    call_id outer;
} tally;

tally tally_open(call_id id);
void tally_close(tally open, int status);

static inline tally tally_begin(call_id id) {
    return is_tallying ? tally_open(id) : (tally){0};
}

static inline void tally_end(tally open, int status) {
    if (is_tallying) tally_close(open, status);
}

// These count for the function that this thread is in.
void tally_bytes(size_t bytes);
void tally_wait(int64_t nanoseconds);

void tally_forget(void); // In a forked child.
void tally_report(void);
