#include "runtime/cuda/tiling.h"

#include "support/base/numbers.h"

// The choices were tuned on an H100, with the benchmarks and the graphs of real models.
enum {
    WARP = 32,
    WIDEST_ACCESS = 16, // Bytes.
    MOST_LANES = 8,
    MOST_UNROLL = 4,

    // The bytes that a thread loads before it uses any. More would cost occupancy, or spill.
    BYTES_IN_FLIGHT = 32,
    LOOP_BYTES = 128,
    MOST_LOADED_BYTES = 256,

    // The points of a row that a thread keeps in registers.
    HELD_POINTS = 16,
    MOST_HELD_POINTS = 64,

    // The rounds of a thread's loop in one part. It adds in float32, so they are bounded for
    // accuracy too.
    LEAST_ROUNDS = 4,
    MOST_ROW_ROUNDS = 16,
    MOST_COLUMN_ROUNDS = 64,
    ENOUGH_BLOCKS = 256,
    COLUMN_WIDTH = 16,
    // Work that is stored as well as summed needs more blocks to hide its arithmetic. One block
    // then combines all the parts of its columns, so too many of them would make a slow tail.
    ENOUGH_BUSY_BLOCKS = 1024,
    MOST_BUSY_PARTS = 44,
    LONG_ROW = 1024, // From here on, what is done once for a row or its end costs nothing.
};

// An access that moves on every axis, so that no cache can serve it. An axis of one point that only
// fills an empty side does not count.
static bool is_streamed(const task *work, const instruction *step) {
    for (int axis = 0; axis < work->code->rank; axis++)
        if (program_patterns(work->code)[step->pattern].strides[axis] == STRIDE_ZERO &&
            (work->sizes[axis] > 1 || axis == vector_axis(work->code)))
            return false;
    return true;
}

#define EACH_ACCESS(code, step) EACH_INSTRUCTION(code, step) if (is_access(step))

static int64_t streamed_bytes(const task *work) {
    int64_t bytes = 0;
    EACH_ACCESS(work->code, step)
    bytes += step->code == DO_LOAD && is_streamed(work, step) ? dtypes[step->storage].size : 0;
    return max_i64(bytes, 1);
}

// The most lanes that keep each large access to one instruction. A small operand, such as a float
// bias beside halves, can take two.
static int full_lanes(const task *work) {
    int64_t lanes = MOST_LANES;
    EACH_ACCESS(work->code, step)
    if (is_streamed(work, step)) lanes = min_i64(lanes, WIDEST_ACCESS / dtypes[step->storage].size);
    while (lanes > 1 && lanes * streamed_bytes(work) > MOST_LOADED_BYTES) lanes /= 2;
    return (int)lanes;
}

static int lanes_dividing(const task *work, int lanes) {
    while (work->sizes[vector_axis(work->code)] % lanes != 0) lanes /= 2;
    return lanes;
}

static int unroll_for(const task *work, int lanes, int64_t bytes) {
    return (int)min_i64(power_of_two_above(divide_up(bytes, lanes * streamed_bytes(work))),
                        MOST_UNROLL);
}

// Vectors that run on from row to row would be stored a lane at a time, each into its own sector.
static bool stores_long_rows_apart(const task *work) {
    EACH_ACCESS(work->code, step)
    if (step->code == DO_STORE && !program_patterns(work->code)[step->pattern].dense[SIDE_OUTER])
        return work->sizes[work->code->rank - 1] >= LONG_ROW;
    return false;
}

static bool strides_keep_alignment(const task *work, cuda_variant variant) {
    const program *code = work->code;
    for (int pattern = 0; pattern < code->pattern_count && !variant.is_ragged; pattern++)
        for (int axis = 0; axis < code->rank && cuda_is_contiguous(code, variant, pattern); axis++)
            if (axis != vector_axis(code) && work->sizes[axis] > 1 &&
                work->strides[pattern * code->rank + axis] % variant.lanes != 0)
                return false;
    return true;
}

static tiling tile_pointwise(const task *work, cuda_variant *variant) {
    const program *code = work->code;
    variant->lanes = full_lanes(work);
    if (code->rank > 1 && stores_long_rows_apart(work))
        variant->lanes = lanes_dividing(work, variant->lanes);
    variant->width = CUDA_THREADS;
    variant->is_ragged = code->rank > 1 && lanes_dividing(work, variant->lanes) != variant->lanes;
    variant->has_tail = code->rank == 1 || variant->is_ragged;
    variant->unroll = unroll_for(work, variant->lanes, BYTES_IN_FLIGHT);
    while (variant->unroll > 1 && variant->unroll * variant->lanes > 16) variant->unroll /= 2;
    // One kernel then serves a list's tensors of any size, at the price of a few instructions.
    variant->is_wide |= code->rank == 1;
    return (tiling){.outer_step = CUDA_THREADS * variant->unroll * variant->lanes,
                    .part_length = 1};
}

// Enough rows that a transposed operand is read 16 bytes at a time.
static int interleaved_rows(const task *work) {
    const program *code = work->code;
    int64_t interleave = 1;
    EACH_ACCESS(code, step) {
        const int64_t *strides = work->strides + step->pattern * code->rank;
        if (is_streamed(work, step) && strides[code->outer_rank - 1] == 1 &&
            abs_i64(strides[code->rank - 1]) > 1)
            interleave = max_i64(interleave, WIDEST_ACCESS / dtypes[step->storage].size);
    }
    return (int)interleave;
}

static tiling tile_rows(const task *work, cuda_variant *variant) {
    const program *code = work->code;
    const bool is_whole_tensor = work->outer_count == 1 && code->splittable;
    // Rows of an odd length may still start aligned, as those of a padded matrix product do.
    const cuda_variant full = {.lanes = full_lanes(work)};
    const bool is_padded = work->inner_count >= LONG_ROW && work->inner_count % full.lanes != 0 &&
                           strides_keep_alignment(work, full);
    variant->has_tail = (is_whole_tensor || is_padded) && code->rank - code->outer_rank == 1;
    variant->is_wide |= variant->has_tail && is_whole_tensor;
    const int lanes = variant->lanes =
        variant->has_tail ? full_lanes(work) : lanes_dividing(work, full_lanes(work));
    const int64_t vectors = divide_up(work->inner_count, lanes);
    const int64_t most_held = min_i64(MOST_HELD_POINTS / lanes, 16);
    variant->interleave = interleaved_rows(work);
    const int widest = CUDA_THREADS / variant->interleave;
    variant->loops = is_whole_tensor || vectors > widest * most_held;
    if (!variant->loops) {
        const int64_t wanted = min_i64(divide_up(HELD_POINTS, lanes), 8);
        variant->width = min_i64(power_of_two_above(divide_up(vectors, wanted)), widest);
        // Counts of 1, 2, 3, 4, 6, 8, 12 and 16 keep the buckets few and the waste small.
        const int64_t held = divide_up(vectors, variant->width), above = power_of_two_above(held);
        variant->unroll = above > 2 && held <= above * 3 / 4 ? above * 3 / 4 : above;
        return (tiling){.outer_step = CUDA_THREADS / variant->width,
                        .part_length = work->inner_count};
    }
    variant->width = widest;
    variant->unroll = unroll_for(work, lanes, LOOP_BYTES);
    // Each part ends with an atomic that no load overlaps, so a long row gets long parts.
    const int64_t round = widest * variant->unroll * lanes;
    const int64_t part =
        round *
        min_i64(max_i64(work->inner_count / round / ENOUGH_BLOCKS, LEAST_ROUNDS), MOST_ROW_ROUNDS);
    const bool splits = code->splittable && work->inner_count > 2 * part;
    return (tiling){.outer_step = variant->interleave,
                    .part_length = splits ? part : work->inner_count};
}

static bool stores_elements(const program *code) {
    EACH_ACCESS(code, step)
    if (step->code == DO_STORE && step->level == LEVEL_ELEMENT) return true;
    return false;
}

static tiling tile_columns(const task *work, cuda_variant *variant) {
    const int lanes = variant->lanes = lanes_dividing(work, full_lanes(work));
    const int64_t vectors = work->outer_count / lanes, length = work->inner_count;
    variant->loops = true;
    variant->unroll = unroll_for(work, lanes, LOOP_BYTES);
    // Short columns take a thread each. Long ones that cannot be split get narrow blocks, for more
    // of them.
    const int64_t widest =
        work->code->splittable || vectors >= WARP * ENOUGH_BLOCKS ? COLUMN_WIDTH : COLUMN_WIDTH / 2;
    variant->width = length <= WARP && vectors > WARP
                         ? CUDA_THREADS
                         : min_i64(power_of_two_above(vectors), widest);
    tiling made = {.outer_step = variant->width * lanes, .part_length = length};
    if (!work->code->splittable) return made;

    const int64_t round = CUDA_THREADS / variant->width * variant->unroll;
    const int64_t tiles = divide_up(work->outer_count, made.outer_step);
    int64_t parts = divide_up(ENOUGH_BLOCKS, tiles);
    if (stores_elements(work->code))
        parts = max_i64(parts, min_i64(divide_up(ENOUGH_BUSY_BLOCKS, tiles), MOST_BUSY_PARTS));
    const int64_t rounds =
        min_i64(max_i64(divide_up(length, parts * round), LEAST_ROUNDS), MOST_COLUMN_ROUNDS);
    made.part_length = min_i64(length, rounds * round);
    return made;
}

static bool needs_wide_indices(const task *work) {
    const program *code = work->code;
    const int64_t limit = 1 << 30; // Leaves room for a block that starts near the end.
    for (int pattern = 0; pattern < code->pattern_count; pattern++) {
        int64_t span = 0;
        for (int axis = 0; axis < code->rank; axis++)
            span += abs_i64(work->strides[pattern * code->rank + axis]) * (work->sizes[axis] - 1);
        if (span >= limit) return true;
    }
    return work->outer_count >= limit || work->inner_count >= limit;
}

tiling cuda_tile(const task *work) {
    cuda_variant variant = {.bits = 0};
    variant.is_wide = needs_wide_indices(work);
    tiling made = work->code->schedule == SCHEDULE_ROWS      ? tile_rows(work, &variant)
                  : work->code->schedule == SCHEDULE_COLUMNS ? tile_columns(work, &variant)
                                                             : tile_pointwise(work, &variant);
    made.variant = variant.bits;
    made.parts = divide_up(work->inner_count, made.part_length);
    made.flags = strides_keep_alignment(work, variant) ? CUDA_STRIDES_ALIGNED : 0;
    return made;
}
