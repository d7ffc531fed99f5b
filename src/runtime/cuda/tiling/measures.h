// What the files that choose a tiling share. The choices were tuned on an H100 and an H200, with
// the benchmarks and the graphs of real models.
#pragma once

#include "runtime/cuda/tiling.h"
#include "support/base/numbers.h"

enum {
    WARP = 32,
    WIDEST_ACCESS = 16, // Bytes.
    SECTOR = 32,        // The bytes that the caches move at a time.
    MOST_LANES = 8,
    MOST_UNROLL = 4,

    // The bytes that a thread loads before it uses any. More would cost occupancy, or spill.
    BYTES_IN_FLIGHT = 32,
    LOOP_BYTES = 128,
    MOST_LOADED_BYTES = 256,

    ENOUGH_BLOCKS = 256,
    // The points that a thread can keep partial sums of, and leave room for a second block.
    MOST_SUMMED_POINTS = 24,
};

#define EACH_ACCESS(code, step) EACH_INSTRUCTION(code, step) if (is_access(step))

static inline int64_t stride_of(const task *work, int pattern, int axis) {
    return work->strides[pattern * work->code->rank + axis];
}

// An access that moves on every axis, so that no cache can serve it. An axis of one point that only
// fills an empty side does not count.
static inline bool is_streamed(const task *work, const instruction *step) {
    const program *code = work->code;
    if (is_indexed(step) && code->instructions[index_operand(step)].is_uniform)
        return program_patterns(code)[step->pattern].strides[vector_axis(code)] != STRIDE_ZERO;
    for (int axis = 0; axis < code->rank; axis++)
        if (program_patterns(code)[step->pattern].strides[axis] == STRIDE_ZERO &&
            (work->sizes[axis] > 1 || axis == vector_axis(code)))
            return false;
    return true;
}

static inline int64_t streamed_bytes(const task *work) {
    int64_t bytes = 0;
    EACH_ACCESS(work->code, step)
    bytes += step->code == DO_LOAD && is_streamed(work, step) ? dtypes[step->storage].size : 0;
    return max_i64(bytes, 1);
}

// The most lanes that keep each large access to one instruction. A small operand, such as a float
// bias beside halves, can take two.
static inline int full_lanes(const task *work) {
    int64_t lanes = MOST_LANES;
    EACH_ACCESS(work->code, step)
    if (is_streamed(work, step)) lanes = min_i64(lanes, WIDEST_ACCESS / dtypes[step->storage].size);
    while (lanes > 1 && lanes * streamed_bytes(work) > MOST_LOADED_BYTES) lanes /= 2;
    return (int)lanes;
}

static inline int lanes_dividing(const task *work, int lanes) {
    while (lanes > 1 && work->sizes[vector_axis(work->code)] % lanes != 0) lanes /= 2;
    return lanes;
}

static inline int unroll_for(const task *work, int lanes, int64_t bytes) {
    return (int)min_i64(power_of_two_above(divide_up(bytes, lanes * streamed_bytes(work))),
                        MOST_UNROLL);
}

// Whether its strides, but for the one along the vectors, are all multiples of that.
static inline bool strides_are_multiples(const task *work, int pattern, int of) {
    for (int axis = 0; axis < work->code->rank; axis++)
        if (axis != vector_axis(work->code) && work->sizes[axis] > 1 &&
            stride_of(work, pattern, axis) % of != 0)
            return false;
    return true;
}

// tiling.c
bool cuda_needs_wide_indices(const task *work);
// The lanes lie in different planes, and share their indices: see compiler/fuse/planes.c.
bool cuda_runs_across_planes(const task *work);

// bands.c
int cuda_count_stages(const program *code, cuda_variant variant);

// interleaved.c
// The lanes with which each set of interleaved accesses is one instruction, or 0 to leave them
// strided.
int cuda_widening_lanes(const task *work);

// marches.c
bool cuda_marches(const program *code);
tiling cuda_tile_marches(const task *work, cuda_variant *variant);

// peeling.c
bool cuda_can_peel(const task *work); // With the full number of lanes.

// columns.c
tiling cuda_tile_columns(const task *work, cuda_variant *variant);

// waves.c
tiling cuda_retile_for_waves(const task *work, cuda_variant *variant, tiling made);

// tiles.c
// A bit for each pattern that lies across the vectors, and could pass through shared memory.
int cuda_transposed_patterns(const task *work);
// The bytes of the smallest element that those patterns reach.
int cuda_least_element(const program *code, int patterns);
// Has them pass through tiles of this height. The lanes, the unroll and the width must be set.
void cuda_use_tiles(const task *work, cuda_variant *variant, int patterns, int64_t height);
// Pointwise work with tiles. Its blocks are no runs of points, so they count as its parts, and the
// length of a part is the number of patches in all.
tiling cuda_tile_patches(const task *work, cuda_variant *variant, int patterns);
bool cuda_tiles_keep_alignment(const task *work, cuda_variant variant);
