// The CPU's routines. Both tiers run these: see fuse/routine.h for what each does.
#pragma once

#include "compiler/fuse/program.h"

// `threads` is how many may run the launch. All of its chunks must be given the same number.
void routine_run(const program *code, const uint64_t *record, int64_t chunk, char *scratch,
                 int64_t threads);

// sums.c
void sum_by_key(void *const *arrays, const uint64_t *parameters, int64_t chunk, void *scratch,
                int64_t threads);
