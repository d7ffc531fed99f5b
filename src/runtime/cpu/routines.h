// The CPU's routines. Both tiers run these: see fuse/routine.h for what each does.
#pragma once

#include "compiler/fuse/program.h"

void routine_run(const program *code, const uint64_t *record, int64_t chunk, char *scratch);
// Roughly what a chunk costs, in instructions times points.
double routine_chunk_work(const program *code);
