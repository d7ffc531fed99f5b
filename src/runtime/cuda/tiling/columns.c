// Shares out a task whose vectors run across its rows. A block takes a strip of columns, `width`
// vectors wide, or one part of the strip's length.
#include "runtime/cuda/tiling/measures.h"

enum {
    // A thread's vectors in one part. It adds in float32, so they are bounded for accuracy too.
    FEWEST_VECTORS = 16,
    MOST_VECTORS = 256,
    MOST_UNREDUCED_VECTORS = 32, // Enough to pay for the values of each column.
    DEEPEST_UNROLL = 8,
    WIDE_STRIP = 16, // In vectors.
    NARROW_STRIP = 2,
    RESIDENT_BLOCKS = 264, // Two on each multiprocessor of a large GPU.
    // Work that is stored as well as summed needs more blocks to hide its arithmetic.
    ENOUGH_BUSY_BLOCKS = 4 * RESIDENT_BLOCKS,
    // One block combines all the parts of its strip, so too many of them would make a slow tail.
    MOST_PARTIAL_BYTES = 128 << 10,
    MOST_BUSY_PARTIAL_BYTES = 512 << 10,
};

static bool stores_elements(const program *code) {
    EACH_ACCESS(code, step)
    if (step->code == DO_STORE && step->level == LEVEL_ELEMENT) return true;
    return false;
}

// The width of equal strips, which leave few threads idle whatever the number of channels. An even
// one ends where a sector does.
static int64_t even_width(int64_t vectors, int64_t widest) {
    if (vectors <= widest) return vectors;
    return min_i64(round_up(divide_up(vectors, divide_up(vectors, widest)), 2), widest);
}

static int64_t widest_strip(const task *work, int lanes) {
    const program *code = work->code;
    const int64_t vectors = work->outer_count / lanes;
    if (code->reduction_count == 0) return WARP;
    const int64_t most_blocks = vectors * work->inner_count / (CUDA_THREADS * FEWEST_VECTORS);
    if (code->splittable && most_blocks >= ENOUGH_BLOCKS / 2)
        return vectors > 2 * WIDE_STRIP ? WIDE_STRIP : WIDE_STRIP / 2;
    // Columns that cannot be split, or are too small to fill a GPU that way, get narrow blocks.
    // There are then more of them, with fewer rounds each.
    int64_t widest = WIDE_STRIP;
    while (widest > NARROW_STRIP && vectors < widest * ENOUGH_BLOCKS &&
           CUDA_THREADS / widest * MOST_UNROLL < work->inner_count)
        widest /= 2;
    return widest;
}

// So many results leave registers for only two blocks on a multiprocessor.
static bool has_many_results(const program *code, int lanes) {
    return lanes * code->reduction_count >= 2 * MOST_LANES;
}

// With few blocks or short vectors, a sum of one tensor needs more vectors in flight than most
// work, if its columns are long enough for several rounds.
static bool is_light(const task *work, const cuda_variant *variant, int64_t ranks) {
    const program *code = work->code;
    if (code->reduction_count == 0 || code->scan_count > 0 || stores_elements(code)) return false;
    return (has_many_results(code, variant->lanes) || variant->lanes <= 2) &&
           variant->lanes * streamed_bytes(work) * DEEPEST_UNROLL <= LOOP_BYTES &&
           work->inner_count >= 4 * ranks * DEEPEST_UNROLL;
}

static int64_t rounds_in_part(const task *work, int64_t strip, int64_t round,
                              cuda_variant variant) {
    const program *code = work->code;
    const int unroll = variant.unroll;
    const int64_t strips = divide_up(work->outer_count, strip);
    if (code->reduction_count == 0) {
        const int64_t share =
            strips * divide_up(work->inner_count, round) / (2 * ENOUGH_BUSY_BLOCKS);
        return min_i64(max_i64(share, 1), MOST_UNREDUCED_VECTORS / unroll);
    }
    const bool is_busy = stores_elements(code);
    const int64_t blocks = is_busy                                 ? ENOUGH_BUSY_BLOCKS
                           : has_many_results(code, variant.lanes) ? RESIDENT_BLOCKS
                                                                   : 2 * ENOUGH_BLOCKS;
    const int64_t most_bytes = is_busy ? MOST_BUSY_PARTIAL_BYTES : MOST_PARTIAL_BYTES;
    const int64_t part_bytes = strip * code->reduction_count * (int64_t)sizeof(float);
    const int64_t parts = max_i64(divide_up(ENOUGH_BLOCKS, strips),
                                  min_i64(blocks / strips, most_bytes / part_bytes));
    const int64_t rounds = divide_up(work->inner_count, parts * round);
    return min_i64(max_i64(rounds, FEWEST_VECTORS / unroll), MOST_VECTORS / unroll);
}

tiling cuda_tile_columns(const task *work, cuda_variant *variant) {
    const program *code = work->code;
    const int lanes = lanes_dividing(work, full_lanes(work));
    const int64_t vectors = work->outer_count / lanes, length = work->inner_count;
    variant->lanes = lanes;
    variant->loops = true;
    const int transposed = cuda_transposed_patterns(work);
    if (length <= WARP && vectors > WARP)
        variant->width = CUDA_THREADS; // Short columns take a thread each.
    else if (transposed || code->scan_count > 0)
        variant->width = min_i64(power_of_two_above(vectors), WIDE_STRIP);
    const int64_t width =
        variant->width ? variant->width : even_width(vectors, widest_strip(work, lanes));
    variant->unroll = unroll_for(work, lanes, LOOP_BYTES);
    if (!transposed && is_light(work, variant, CUDA_THREADS / width))
        variant->unroll = DEEPEST_UNROLL;
    const int64_t round = CUDA_THREADS / width * variant->unroll;
    if (transposed) cuda_use_tiles(work, variant, transposed, round);

    tiling made = {.outer_step = width * lanes, .part_length = length};
    if (cuda_splits_columns(code))
        made.part_length =
            min_i64(length, rounds_in_part(work, made.outer_step, round, *variant) * round);
    return made;
}
