// Amends the tiling of a task whose threads wait for dependent loads, loop over folds, or scan.
#include "runtime/cuda/tiling/measures.h"

enum {
    MOST_INDEXED_POINTS = 32,
    // A fold is long work for a thread, and of uneven length, so the blocks must be many.
    ENOUGH_FOLDING_BLOCKS = 2048,
    MOST_FOLDING_PARTS = 1024, // Of a strip of columns, all of which one block combines.
    MOST_LANES_APART = 4,      // That go round a loop with bounds of their own.

    SCANNED_RUN = 8, // The points of a column that a thread scans by itself.
    MOST_LANES_OF_RUNS = 4,
    NARROWEST_SCAN = 8,
};

static bool has_whole_vector_index(const program *code) {
    EACH_ACCESS(code, step)
    if (is_indexed(step) && code->instructions[index_operand(step)].is_uniform &&
        program_patterns(code)[step->pattern].strides[vector_axis(code)] != STRIDE_ZERO)
        return true;
    return false;
}

static bool has_bounds_by_lane(const program *code) {
    EACH_INSTRUCTION(code, step) if (step->code == DO_LOOP && !step->is_uniform) return true;
    return false;
}

// A vector stays within a row, so that one index or one loop serves it. A fold's rounds keep loads
// in flight, and so take the place of more vectors.
static tiling retile_pointwise(const task *work, cuda_variant *variant, tiling made) {
    const program *code = work->code;
    int lanes = variant->lanes;
    if (has_bounds_by_lane(code)) lanes = (int)min_i64(lanes, MOST_LANES_APART);
    if (code->rank > 1) lanes = lanes_dividing(work, lanes);
    variant->lanes = lanes;
    variant->is_ragged = false;
    variant->has_tail = code->rank == 1;
    variant->unroll = code->fold_count ? 1
                                       : min_i64(unroll_for(work, lanes, 2 * BYTES_IN_FLIGHT),
                                                 MOST_INDEXED_POINTS / lanes);
    made.outer_step = (int64_t)CUDA_THREADS * variant->unroll * lanes;
    return made;
}

// A thread's folds run one after another, so it gets as few as it can.
static tiling retile_folding_rows(const task *work, cuda_variant *variant, tiling made) {
    if (!variant->loops) {
        while (variant->unroll > 1 && 2 * variant->width * variant->interleave <= CUDA_THREADS) {
            variant->width *= 2;
            variant->unroll = divide_up(variant->unroll, 2);
        }
        made.outer_step = CUDA_THREADS / variant->width;
        return made;
    }
    variant->unroll = 1;
    if (!work->code->splittable) return made;
    const int64_t round = (int64_t)variant->width * variant->lanes;
    const int64_t parts =
        divide_up(ENOUGH_FOLDING_BLOCKS, divide_up(work->outer_count, made.outer_step));
    made.part_length =
        min_i64(made.part_length, round_up(divide_up(work->inner_count, parts), round));
    return made;
}

static tiling retile_folding_columns(const task *work, cuda_variant *variant, tiling made) {
    variant->unroll = 1;
    if (!cuda_splits_columns(work->code)) return made;
    const int64_t round = CUDA_THREADS * variant->lanes / made.outer_step;
    const int64_t strips = divide_up(work->outer_count, made.outer_step);
    const int64_t parts = min_i64(divide_up(ENOUGH_FOLDING_BLOCKS, strips), MOST_FOLDING_PARTS);
    made.part_length =
        min_i64(made.part_length, round_up(divide_up(work->inner_count, parts), round));
    return made;
}

// The threads of a column must pass their runs' totals on, so a block is as wide as it can be while
// there are enough blocks, and no taller than the columns.
static tiling retile_scanned_columns(const task *work, cuda_variant *variant, tiling made) {
    const int64_t vectors = work->outer_count / variant->lanes;
    const bool is_light = variant->lanes * streamed_bytes(work) <= WIDEST_ACCESS;
    if (work->code->fold_count)
        variant->unroll = 1;
    else if (is_light && variant->lanes <= MOST_LANES_OF_RUNS)
        variant->unroll = SCANNED_RUN;
    int64_t width = NARROWEST_SCAN;
    while (width < CUDA_THREADS &&
           (vectors >= 4 * width * ENOUGH_BLOCKS ||
            CUDA_THREADS / width * variant->unroll >= 2 * work->inner_count))
        width *= 2;
    variant->width = min_i64(width, power_of_two_above(vectors));
    made.outer_step = (int64_t)variant->width * variant->lanes;
    return made;
}

tiling cuda_retile_for_waves(const task *work, cuda_variant *variant, tiling made) {
    const program *code = work->code;
    const bool folds = code->fold_count > 0;
    if (variant->tiled || code->partial_sum_count > 0) return made;
    if (code->schedule == SCHEDULE_POINTWISE)
        return folds || has_whole_vector_index(code) ? retile_pointwise(work, variant, made) : made;
    if (code->schedule == SCHEDULE_ROWS)
        return folds ? retile_folding_rows(work, variant, made) : made;
    if (code->scan_count > 0) return retile_scanned_columns(work, variant, made);
    return folds ? retile_folding_columns(work, variant, made) : made;
}
