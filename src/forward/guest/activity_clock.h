// The clock of a profiler's records, and the worker's times by it.
#pragma once

#include <stdint.h>

// These two give a status of CUPTI's.
int activity_set_clock(uint64_t (*clock)(void));
int activity_timestamp(uint64_t *out);
uint64_t activity_now(void);

// Compares the clocks. The first comparison and the latest are the ones that count.
int align_clocks(void);
uint64_t from_workers_clock(int64_t nanoseconds);
