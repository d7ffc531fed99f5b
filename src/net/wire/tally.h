// A count that threads can wait on. Raising it makes no system call unless one of them is asleep,
// and during a large copy they seldom are.
#pragma once

#include "support/base/threads.h"

typedef struct tally {
    _Atomic uint32_t count, sleepers;
} tally;

static inline void tally_raise(tally *own) {
    own->count++;
    if (own->sleepers) wake_sleepers(&own->count, INT32_MAX);
}

// Until the count is no longer `seen`, or for that long. It may return early.
static inline void tally_nap(tally *own, uint32_t seen, int64_t nanoseconds) {
    own->sleepers++;
    nap_while_equal(&own->count, seen, nanoseconds);
    own->sleepers--;
}
