// A program as the interpreter runs it.
#pragma once

#include "runtime/cpu/interpreter.h"

// Larger tiles leave the first-level cache, and smaller ones spend their time on dispatch.
// A tile holds whole runs of a sum: see accumulate_run.
enum { LARGEST_TILE = 256, SMALLEST_TILE = 64 };

// What is decided once about an instruction.
typedef struct operation {
    tile_function *primitive; // For DO_PRIMITIVE, and otherwise NULL.
    uint32_t result;          // Its register, as an offset in the scratch.
    uint32_t state;           // Likewise: two more registers, for what keeps a state.
    uint16_t operands[3];
    bool in_one_lane; // It is uniform, so only its first lane is worked out.
    bool is_spread;   // It is uniform, and a reader needs it in every lane.
    bool is_stored;   // A store reads it.
} operation;

typedef struct block {
    uint16_t *steps;
    size_t count;
} block;

struct interpreter {
    const program *code;
    const tile_ops *ops;
    const tile_ops *wide_ops; // These have every type, for what is computed in one lane.
    record_layout at;
    int tile;
    size_t register_bytes;
    operation *operations; // By instruction.
    block task_code, row_code[PROGRAM_MAX_LOOPS + 1], loops[PROGRAM_MAX_LOOPS],
        reductions[PROGRAM_MAX_LOOPS], scans[PROGRAM_MAX_LOOPS];
};

static inline bool runs_in_one_lane(const instruction *step) {
    return step->is_uniform && !is_reduction(step) && step->code != DO_SCAN;
}

static inline const tile_ops *ops_for_step(const interpreter *of, const instruction *step) {
    return runs_in_one_lane(step) ? of->wide_ops : of->ops;
}
