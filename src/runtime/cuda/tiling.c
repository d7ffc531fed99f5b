#include "runtime/cuda/products.h"
#include "runtime/cuda/tiling/measures.h"

#include <assert.h>

static_assert(sizeof(cuda_variant) == sizeof(uint64_t), "a variant is one word");

enum {
    // The points of a row that a thread keeps in registers.
    HELD_POINTS = 16,
    MOST_HELD_POINTS = 64,
    MOST_HELD_VECTORS = 16,

    // The rounds of a thread's loop in one part. It adds in float32, so they are bounded for
    // accuracy too.
    LEAST_ROUNDS = 4,
    MOST_ROW_ROUNDS = 16,
    LONG_ROW = 1024, // From here on, what is done once for a row or its end costs nothing.
    // Pointwise work peels rows from this length, at which a row's last block wastes little.
    LEAST_PEELED_ROW = 16384,
};

// Vectors that run on from row to row would be stored a lane at a time, each into its own sector.
static bool stores_long_rows_apart(const task *work) {
    EACH_ACCESS(work->code, step)
    if (step->code == DO_STORE && !program_patterns(work->code)[step->pattern].dense[SIDE_OUTER])
        return work->sizes[work->code->rank - 1] >= LONG_ROW;
    return false;
}

static bool strides_keep_alignment(const task *work, cuda_variant variant) {
    const program *code = work->code;
    if (variant.peels) return true;
    for (int pattern = 0; pattern < code->pattern_count && !variant.is_ragged; pattern++)
        if (cuda_is_contiguous(code, variant, pattern) &&
            !strides_are_multiples(work, pattern, variant.lanes))
            return false;
    EACH_ACCESS(code, step)
    if (cuda_is_widened(variant, step) &&
        !strides_are_multiples(work, step->pattern, variant.lanes * step->members))
        return false;
    return true;
}

bool cuda_runs_across_planes(const task *work) {
    const program *code = work->code;
    const int last = vector_axis(code);
    if (last == 0 || work->sizes[last] > MOST_LANES) return false;
    EACH_ACCESS(code, step)
    if (is_indexed(step) && code->instructions[index_operand(step)].is_uniform &&
        abs_i64(stride_of(work, step->pattern, last)) > 1)
        return true;
    return false;
}

static int pointwise_unroll(const task *work, int lanes) {
    int unroll = unroll_for(work, lanes, BYTES_IN_FLIGHT);
    while (unroll > 1 && unroll * lanes > 16) unroll /= 2;
    return unroll;
}

// Each row has blocks of its own, which are its parts.
static tiling tile_peeled_pointwise(const task *work, cuda_variant *variant) {
    variant->peels = true;
    variant->width = CUDA_THREADS;
    variant->lanes = full_lanes(work);
    variant->unroll = pointwise_unroll(work, variant->lanes);
    const int64_t length = work->sizes[work->code->rank - 1];
    const int64_t in_block = CUDA_THREADS * variant->unroll * variant->lanes;
    return (tiling){.outer_step = length, .part_length = 1, .parts = divide_up(length, in_block)};
}

static tiling tile_pointwise(const task *work, cuda_variant *variant) {
    const program *code = work->code;
    const bool has_planes = cuda_runs_across_planes(work);
    const int transposed = has_planes ? 0 : cuda_transposed_patterns(work);
    if (transposed) return cuda_tile_patches(work, variant, transposed);
    if (work->sizes[code->rank - 1] >= LEAST_PEELED_ROW && cuda_can_peel(work))
        return tile_peeled_pointwise(work, variant);
    variant->lanes = has_planes ? lanes_dividing(work, MOST_LANES) : full_lanes(work);
    if (code->rank > 1 && stores_long_rows_apart(work))
        variant->lanes = lanes_dividing(work, variant->lanes);
    const int widening = has_planes ? 0 : cuda_widening_lanes(work);
    variant->widens = widening > 0;
    if (variant->widens) variant->lanes = widening;
    variant->width = CUDA_THREADS;
    variant->is_ragged = code->rank > 1 && lanes_dividing(work, variant->lanes) != variant->lanes;
    variant->has_tail = code->rank == 1 || variant->is_ragged;
    variant->unroll = pointwise_unroll(work, variant->lanes);
    // One kernel then serves a list's tensors of any size, at the price of a few instructions.
    variant->is_wide |= code->rank == 1;
    return (tiling){.outer_step = CUDA_THREADS * variant->unroll * variant->lanes,
                    .part_length = 1};
}

// Where an operand has short runs of each row side by side, as it has the channels of a group norm,
// enough rows that a block uses whole sectors of it.
static int interleaved_rows(const task *work) {
    const program *code = work->code;
    int64_t interleave = 1;
    EACH_ACCESS(code, step) {
        const int64_t across = abs_i64(stride_of(work, step->pattern, code->outer_rank - 1));
        const int64_t along = abs_i64(stride_of(work, step->pattern, code->rank - 1));
        const int64_t run = along == 1 ? work->sizes[code->rank - 1] : 1;
        const bool has_gaps = along > 1 || (along == 1 && run < work->inner_count);
        if (!is_streamed(work, step) || !has_gaps || across != run) continue;
        const int64_t rows = divide_up(SECTOR, run * dtypes[step->storage].size);
        interleave = max_i64(interleave, power_of_two_above(rows));
    }
    const int64_t neighbours = power_of_two_above(work->sizes[code->outer_rank - 1]);
    return (int)min_i64(min_i64(interleave, neighbours), WARP);
}

// Rows that stay in registers through all their loops, with at most `widest` threads to each.
static tiling tile_held_rows(const task *work, cuda_variant *variant, int64_t widest) {
    const int64_t vectors = divide_up(work->inner_count, variant->lanes);
    const int64_t wanted = min_i64(divide_up(HELD_POINTS, variant->lanes), 8);
    variant->width = min_i64(power_of_two_above(divide_up(vectors, wanted)), widest);
    // Counts of 1, 2, 3, 4, 6, 8, 12 and 16 keep the buckets few and the waste small.
    const int64_t held = divide_up(vectors, variant->width), above = power_of_two_above(held);
    variant->unroll = above > 2 && held <= above * 3 / 4 ? above * 3 / 4 : above;
    return (tiling){.outer_step = CUDA_THREADS / variant->width, .part_length = work->inner_count};
}

static bool leaves_a_quarter_idle(const task *work, cuda_variant variant) {
    const int64_t points = (int64_t)variant.width * variant.unroll * variant.lanes;
    return variant.lanes == MOST_LANES && variant.unroll == 2 &&
           4 * work->inner_count <= 3 * points;
}

// Rows that take no part in bands or tiles. With several loops, their threads wait for each other
// more than for memory, so none should be idle, and later rows should be on their way meanwhile.
static tiling tile_plain_rows(const task *work, cuda_variant *variant, int64_t widest) {
    tiling made = tile_held_rows(work, variant, widest);
    if (work->code->loop_count == 1 || variant->interleave > 1) return made;
    if (variant->width >= WARP && leaves_a_quarter_idle(work, *variant)) {
        variant->width /= 2;
        variant->unroll = 3;
        made.outer_step *= 2;
    }
    // Wider elements already keep enough bytes in flight, and are slower with more.
    variant->looks_ahead = variant->lanes == MOST_LANES && streamed_bytes(work) <= 2 &&
                           work->code->fold_count + work->code->scan_count == 0;
    return made;
}

static int64_t most_held(int lanes) {
    return min_i64(MOST_HELD_POINTS, MOST_HELD_VECTORS * lanes);
}

// A block takes enough rows to fill a sector of a transposed operand, or as many as it can hold.
static int64_t tiled_rows(const task *work, int lanes, int transposed) {
    const int64_t points = work->code->partial_sum_count > 0
                               ? min_i64(MOST_SUMMED_POINTS, most_held(lanes))
                               : min_i64(MOST_HELD_POINTS, most_held(lanes));
    int64_t rows = SECTOR / cuda_least_element(work->code, transposed);
    while (rows > 1 && rows * work->inner_count > CUDA_THREADS * points) rows /= 2;
    return rows;
}

static tiling tile_short_rows(const task *work, cuda_variant *variant, int transposed) {
    const int64_t rows = transposed ? tiled_rows(work, variant->lanes, transposed) : 1;
    variant->interleave = 1;
    tiling made = tile_held_rows(work, variant, CUDA_THREADS / rows);
    // A band is limited by its arithmetic, so shorter vectors are better than a quarter of them
    // idle.
    if (work->block_count > 0 && !transposed && leaves_a_quarter_idle(work, *variant)) {
        variant->lanes /= 2;
        made = tile_held_rows(work, variant, CUDA_THREADS);
    }
    if (transposed && made.outer_step > 1)
        cuda_use_tiles(work, variant, transposed, made.outer_step);
    if (work->block_count == 0) return made;
    made.outer_step = divide_up(work->outer_count, work->block_count);
    variant->stages = cuda_count_stages(work->code, *variant);
    return made;
}

// Whether two vectors of all that a thread keeps between its loops would spill.
static bool is_crowded(const program *code) {
    enum { MOST_MAXIMA = 4, MOST_STORES = 4 };
    int stores = 0;
    EACH_ACCESS(code, step) stores += step->code == DO_STORE && step->level == LEVEL_ELEMENT;
    return code->reduction_count > MOST_MAXIMA || stores > MOST_STORES;
}

// With two vectors to a thread, the threads of a row move whole sectors even of bytes. A last block
// has one variant for every length.
static tiling tile_blocks(const task *work, cuda_variant *variant) {
    variant->lanes = work->blocks == LAST_BLOCK ? 1 : full_lanes(work);
    variant->blocks = work->blocks;
    variant->unroll = variant->lanes == MOST_LANES && is_crowded(work->code) ? 1 : 2;
    variant->width = SCALED_BLOCK / (variant->unroll * variant->lanes);
    variant->interleave = 1;
    return (tiling){.outer_step = CUDA_THREADS / variant->width, .part_length = work->inner_count};
}

static tiling tile_rows(const task *work, cuda_variant *variant) {
    if (work->blocks) return tile_blocks(work, variant);
    const program *code = work->code;
    const int transposed = cuda_transposed_patterns(work);
    variant->lanes = lanes_dividing(work, full_lanes(work));
    if (code->partial_sum_count > 0 ||
        (transposed && tiled_rows(work, variant->lanes, transposed) > 2))
        return tile_short_rows(work, variant, transposed);

    const bool is_whole_tensor = work->outer_count == 1 && code->splittable;
    // Rows of an odd length may still start aligned, as those of a padded matrix product do.
    const cuda_variant full = {.lanes = full_lanes(work)};
    const bool is_padded = work->inner_count >= LONG_ROW && work->inner_count % full.lanes != 0 &&
                           strides_keep_alignment(work, full);
    variant->has_tail = (is_whole_tensor || is_padded) && code->rank - code->outer_rank == 1;
    variant->is_wide |= variant->has_tail && is_whole_tensor;
    if (variant->has_tail) variant->lanes = full.lanes;
    variant->interleave = interleaved_rows(work);
    const int widest = CUDA_THREADS / variant->interleave;
    variant->loops = is_whole_tensor || work->inner_count > widest * most_held(variant->lanes);
    if (!variant->loops) return tile_plain_rows(work, variant, widest);
    variant->peels = !is_whole_tensor && widest == CUDA_THREADS && cuda_can_peel(work);
    variant->has_tail &= !variant->peels;
    if (variant->peels) variant->lanes = full.lanes;
    const int lanes = variant->lanes;
    variant->width = widest;
    variant->unroll = unroll_for(work, lanes, LOOP_BYTES);
    // A length with few factors of two gives short vectors, so it takes more of them.
    if (code->scan_count == 0 && lanes < full.lanes)
        variant->unroll =
            max_i64(variant->unroll,
                    min_i64(BYTES_IN_FLIGHT / (lanes * streamed_bytes(work)), MOST_HELD_VECTORS));
    // Each part ends with an atomic that no load overlaps, so a long row gets long parts.
    const int64_t round = widest * variant->unroll * lanes;
    const int64_t part =
        round *
        min_i64(max_i64(work->inner_count / round / ENOUGH_BLOCKS, LEAST_ROUNDS), MOST_ROW_ROUNDS);
    const bool splits = code->splittable && work->inner_count > 2 * part;
    return (tiling){.outer_step = variant->interleave,
                    .part_length = splits ? part : work->inner_count};
}

bool cuda_needs_wide_indices(const task *work) {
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

static tiling tile_by_schedule(const task *work, cuda_variant *variant) {
    if (cuda_marches(work->code)) return cuda_tile_marches(work, variant);
    const tiling made = work->code->schedule == SCHEDULE_ROWS ? tile_rows(work, variant)
                        : work->code->schedule == SCHEDULE_COLUMNS
                            ? cuda_tile_columns(work, variant)
                            : tile_pointwise(work, variant);
    return cuda_retile_for_waves(work, variant, made);
}

tiling cuda_tile(const task *work) {
    if (work->code->schedule == SCHEDULE_ROUTINE)
        return (tiling){.outer_step = 1, .part_length = 1, .parts = 1};
    if (cuda_is_product(work)) return cuda_tile_product(work);
    cuda_variant variant = {.bits = 0};
    variant.is_wide = cuda_needs_wide_indices(work);
    tiling made = tile_by_schedule(work, &variant);
    made.variant = variant.bits;
    if (made.parts == 0) made.parts = divide_up(work->inner_count, made.part_length);
    const bool is_aligned =
        strides_keep_alignment(work, variant) && cuda_tiles_keep_alignment(work, variant);
    made.flags |= is_aligned ? CUDA_STRIDES_ALIGNED : 0;
    return made;
}
