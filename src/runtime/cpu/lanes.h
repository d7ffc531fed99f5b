// How the lanes of a vector run an instruction. Both tiers go by these, so they give the same bits.
#pragma once

#include "compiler/fuse/program.h"

// A scalar is an integer that all lanes share, as the index of a gathered row is. It needs no
// vector, so it may have 64 bits while the vectors beside it keep all of their 32-bit lanes.
bool is_scalar(const program *code, const instruction *step);
bool needs_64_bit_lanes(const program *code);

// Whether the value exists only inside a fold's loop.
bool is_local_to_loop(const program *code, int index);
// For a DO_FOLD: the primitive that takes in each value, and what it starts from.
primitive combiner_of(const instruction *fold);
uint64_t identity_bits(const instruction *fold);

static inline bool has_lane_indices(const program *code, const instruction *step) {
    return is_indexed(step) && !code->instructions[index_operand(step)].is_uniform;
}

// Any other indexed store is a plain one, at a shared index, which happens or does not.
static inline bool stores_by_lanes(const program *code, const instruction *store) {
    return is_indexed(store) &&
           (has_lane_indices(code, store) || !code->instructions[mask_operand(store)].is_uniform ||
            program_patterns(code)[store->pattern].strides[vector_axis(code)] == STRIDE_ZERO);
}
