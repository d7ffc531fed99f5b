// Runs a program a tile at a time, each instruction a loop of vectors over the tile.
#pragma once

#include "runtime/cpu/isa.h"

typedef struct interpreter interpreter;

// Lives in `memory`, and borrows `code`.
const interpreter *interpreter_create(arena *memory, const program *code, const isa *set);

// Gives how many times it started an instruction, which on short strips is most of its work.
int64_t interpreter_run(const interpreter *prepared, const uint64_t *record, const uint64_t *common,
                        int64_t chunk, char *scratch);
