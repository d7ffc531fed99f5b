// Shares out a task whose vectors run across its rows. A block takes a strip of columns, `width`
// vectors wide, or one part of the strip's length.
#include "runtime/cuda/tiling/measures.h"

enum {
    // The rounds of a thread's loop in one part. It adds in float32, so they are bounded for
    // accuracy too.
    LEAST_ROUNDS = 4,
    MOST_ROUNDS = 64,
    UNREDUCED_ROUNDS = 2,
    WIDE_STRIP = 16, // In vectors.
    NARROW_STRIP = 2,
    // Work that is stored as well as summed needs more blocks to hide its arithmetic.
    ENOUGH_BUSY_BLOCKS = 1024,
    // One block combines all the parts of its strip, so too many of them would make a slow tail.
    MOST_PARTIAL_BYTES = 128 << 10,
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
    if (code->splittable) return vectors > 2 * WIDE_STRIP ? WIDE_STRIP : WIDE_STRIP / 2;
    // Columns that cannot be split get narrow blocks, for more of them.
    int64_t widest = WIDE_STRIP;
    while (widest > NARROW_STRIP && vectors < widest * ENOUGH_BLOCKS &&
           CUDA_THREADS / widest * MOST_UNROLL < work->inner_count)
        widest /= 2;
    return widest;
}

static int64_t rounds_in_part(const task *work, int64_t strip, int64_t round) {
    const program *code = work->code;
    if (code->reduction_count == 0) return UNREDUCED_ROUNDS;
    const int64_t strips = divide_up(work->outer_count, strip);
    const int64_t blocks = stores_elements(code) ? ENOUGH_BUSY_BLOCKS : 2 * ENOUGH_BLOCKS;
    const int64_t part_bytes = strip * code->reduction_count * (int64_t)sizeof(float);
    const int64_t parts = max_i64(divide_up(ENOUGH_BLOCKS, strips),
                                  min_i64(blocks / strips, MOST_PARTIAL_BYTES / part_bytes));
    const int64_t rounds = divide_up(work->inner_count, parts * round);
    return min_i64(max_i64(rounds, LEAST_ROUNDS), MOST_ROUNDS);
}

tiling cuda_tile_columns(const task *work, cuda_variant *variant) {
    const program *code = work->code;
    const int lanes = lanes_dividing(work, full_lanes(work));
    const int64_t vectors = work->outer_count / lanes, length = work->inner_count;
    variant->lanes = lanes;
    variant->loops = true;
    variant->unroll = unroll_for(work, lanes, LOOP_BYTES);
    const int transposed = cuda_transposed_patterns(work);
    if (length <= WARP && vectors > WARP)
        variant->width = CUDA_THREADS; // Short columns take a thread each.
    else if (transposed || code->scan_count > 0)
        variant->width = min_i64(power_of_two_above(vectors), WIDE_STRIP);
    const int64_t width =
        variant->width ? variant->width : even_width(vectors, widest_strip(work, lanes));
    const int64_t round = CUDA_THREADS / width * variant->unroll;
    if (transposed) cuda_use_tiles(work, variant, transposed, round);

    tiling made = {.outer_step = width * lanes, .part_length = length};
    if (cuda_splits_columns(code))
        made.part_length = min_i64(length, rounds_in_part(work, made.outer_step, round) * round);
    return made;
}
