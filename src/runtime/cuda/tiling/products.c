// Chooses the tiles of a product: see products.h.
#include "runtime/cuda/products.h"
#include "runtime/cuda/tiling/measures.h"

#include <assert.h>

static_assert(sizeof(product_variant) == sizeof(uint64_t), "a variant is one word");

enum {
    MOST_M = 4,
    MOST_N = 8,
    SHORTEST_LONG_AXIS = 8,
    MOST_REDUCTIONS = 8,
    MOST_SHARED_BYTES = 16 << 10,
    NARROWEST_TEAM = 4,
    WIDEST_STRIP = 16, // In vectors.
    FULL_STRIP = 8,    // It takes whole lines of the cache.
    STRIP_VECTORS = 8, // That each of its threads has in flight.
    MULTIPROCESSORS = 132,
    FEWEST_BLOCKS = 128,
    LONGEST_UNSPLIT_STRIP = 2048,
    MOST_UNSPLIT_ROUNDS = 6,
    FEW_PARTS = 16,
    BYTES_A_CYCLE = 2200, // That an H200's memory gives.
    LEAN_BLOCKS = 4,      // That a multiprocessor has registers for, if they need so few,
    LEAN_VECTORS = 8,     // which they do with this many vectors in flight.
    MOST_TILES = 16, // Of a block. A smaller GPU has several waves of blocks, and a tail of one.
};

// How a multiprocessor's registers are spent, by the rows of a tile. These were tuned on an H200.
typedef struct budget {
    int blocks;
    int vectors; // Of the matrices, that a thread has in flight.
    int unroll;  // The most of those that lie along one sum.
} budget;

static budget budget_for(int m) {
    static const budget by_rows[MOST_M] = {{2, 16, 2}, {2, 16, 2}, {1, 16, 2}, {1, 16, 2}};
    return by_rows[m - 1];
}

#define EACH_MATRIX_LOAD(code, step) EACH_INSTRUCTION(code, step) if (is_matrix_load(code, step))

// A product has at least one.
static int count_matrices(const program *code) {
    int count = 0;
    EACH_MATRIX_LOAD(code, step) count++;
    return (int)max_i64(count, 1);
}

bool cuda_is_product(const task *work) {
    const program *code = work->code;
    if (code->reduction_count == 0 || code->reduction_count > MOST_REDUCTIONS ||
        code->total_count + code->fold_count + code->scan_count + code->partial_sum_count > 0)
        return false;
    bool has_product = false, has_matrix = false, has_shared_load = false;
    EACH_INSTRUCTION(code, step) {
        if (step->code == DO_STORE && step->level == LEVEL_ELEMENT) return false;
        has_product |=
            step->code == DO_REDUCE && work->made_by[step - code->instructions] == OP_vecdot;
        has_matrix |= is_matrix_load(code, step);
        has_shared_load |=
            step->code == DO_LOAD && step->level == LEVEL_ELEMENT && !is_matrix_load(code, step);
    }
    return has_product && has_shared_load && has_matrix &&
           work->sizes[long_axis(code)] >= SHORTEST_LONG_AXIS;
}

// The longest axis on which no matrix moves.
static void choose_short_axis(const task *work, product_variant *variant) {
    int64_t longest = 1;
    for (int axis = 0; axis < long_axis(work->code); axis++) {
        bool is_shared = work->sizes[axis] > longest;
        EACH_MATRIX_LOAD(work->code, step) is_shared &= stride_of(work, step->pattern, axis) == 0;
        if (!is_shared) continue;
        longest = work->sizes[axis];
        variant->short_axis = axis;
    }
    variant->m = divide_up(longest, divide_up(longest, MOST_M));
}

static bool is_on_vector_axis(const task *work, const instruction *step) {
    return step->code == DO_LOAD && !is_indexed(step) && step->level == LEVEL_ELEMENT &&
           stride_of(work, step->pattern, vector_axis(work->code)) == 1;
}

static bool keeps_alignment(const task *work, const instruction *step, int lanes) {
    for (int axis = 0; axis < work->code->rank; axis++)
        if (axis != vector_axis(work->code) && work->sizes[axis] > 1 &&
            stride_of(work, step->pattern, axis) % lanes != 0)
            return false;
    return true;
}

// As many as fill an access of the matrices, and start every vector on its alignment.
static int choose_lanes(const task *work) {
    int lanes = MOST_LANES;
    EACH_MATRIX_LOAD(work->code, step)
    lanes = (int)min_i64(lanes, WIDEST_ACCESS / dtypes[step->storage].size);
    lanes = lanes_dividing(work, lanes);
    EACH_INSTRUCTION(work->code, step)
    while (is_on_vector_axis(work, step) && !keeps_alignment(work, step, lanes)) lanes /= 2;
    return lanes;
}

static int64_t count_blocks(const task *work, product_variant variant, int64_t tiles_each) {
    const int last = long_axis(work->code);
    const int64_t results = max_i64(tiles_each * variant.teams * variant.n, 1); // Of a block.
    int64_t blocks = divide_up(work->sizes[last], results);
    for (int axis = 0; axis < last; axis++)
        blocks *= divide_up(work->sizes[axis], axis == variant.short_axis ? variant.m : 1);
    return blocks;
}

static int64_t count_tiles(const task *work, product_variant variant) {
    return count_blocks(work, variant, 1);
}

static bool fits_a_block(const program *code, product_variant variant) {
    size_t bytes = 0;
    EACH_INSTRUCTION(code, step)
    if (step->code == DO_REDUCE) bytes += bytes_of_shares(code, variant, step);
    return variant.teams * variant.m * variant.n <= CUDA_THREADS && bytes <= MOST_SHARED_BYTES;
}

// The matrix is contiguous along the sums. A team is as wide as those are long, so that the threads
// of a block do not repeat each other's work on the rows.
static void tile_along_sums(const task *work, product_variant *variant) {
    const int64_t vectors = work->inner_count / variant->lanes;
    const int64_t width =
        min_i64(max_i64(power_of_two_above(vectors), NARROWEST_TEAM), CUDA_THREADS);
    const budget allowed = budget_for(variant->m);
    const int64_t in_flight = max_i64(allowed.vectors / count_matrices(work->code), 1);
    const int64_t steps = divide_up(vectors, width);
    variant->teams = CUDA_THREADS / width;
    variant->unroll = divide_up(steps, divide_up(steps, min_i64(allowed.unroll, in_flight)));
    variant->resident = allowed.blocks;
    variant->n = min_i64(power_of_two_above(in_flight / variant->unroll + 1) / 2, MOST_N);
    while (variant->n > 1 &&
           (count_tiles(work, *variant) < 2 * FEWEST_BLOCKS || !fits_a_block(work->code, *variant)))
        variant->n /= 2;
}

static bool has_long_strips(const task *work) {
    return work->code->schedule == SCHEDULE_COLUMNS && work->code->splittable &&
           work->inner_count > LONGEST_UNSPLIT_STRIP;
}

// The matrix is contiguous along the results, so a thread's tile is a vector of them, and a block's
// is a strip. Narrow strips fill a GPU with no splitting, but are slow to load if they are long.
static void tile_across_sums(const task *work, product_variant *variant) {
    const int64_t vectors = work->sizes[long_axis(work->code)] / variant->lanes;
    const int narrowest = has_long_strips(work) ? FULL_STRIP : 2;
    variant->n = variant->lanes;
    variant->resident = 2;
    variant->teams = min_i64(power_of_two_above(vectors), WIDEST_STRIP);
    while (variant->teams > narrowest && count_tiles(work, *variant) < FEWEST_BLOCKS)
        variant->teams /= 2;
    while (variant->teams > 1 && !fits_a_block(work->code, *variant)) variant->teams /= 2;
}

// The points of a sum that a block takes at once.
static int64_t round_of(const task *work, product_variant variant) {
    const int lanes = work->code->schedule == SCHEDULE_ROWS ? variant.lanes : 1;
    return CUDA_THREADS / variant.teams * variant.unroll * lanes;
}

// With too few tiles to fill a GPU, a tile takes fewer rows, and the cache serves the others' loads
// of the matrix. Only long sums repay the fences that splitting them takes.
static int64_t choose_part_length(const task *work, product_variant *variant) {
    const program *code = work->code;
    const bool is_along = code->schedule == SCHEDULE_ROWS;
    const bool may_split =
        is_along
            ? code->splittable && work->inner_count > MOST_UNSPLIT_ROUNDS * round_of(work, *variant)
            : has_long_strips(work);
    while (!may_split && variant->m > 1 && count_tiles(work, *variant) < FEWEST_BLOCKS)
        variant->m = (variant->m + 1) / 2;
    if (!is_along) // Many sums need the registers.
        variant->unroll = divide_up(STRIP_VECTORS, count_matrices(code) * (variant->m > 2 ? 2 : 1));
    const int64_t round = round_of(work, *variant), rounds = divide_up(work->inner_count, round);
    const int64_t parts = min_i64(2 * FEWEST_BLOCKS / count_tiles(work, *variant),
                                  max_i64(FEW_PARTS, rounds / MOST_UNSPLIT_ROUNDS));
    variant->loops = rounds > 1;
    variant->splits = may_split && rounds > 1 && parts > 1;
    return variant->splits ? divide_up(rounds, parts) * round : work->inner_count;
}

// So that all the blocks are on a large GPU at once, as long as each keeps to one product.
static int64_t tiles_of_a_block(const task *work, product_variant variant) {
    const int64_t along = divide_up(work->sizes[long_axis(work->code)], variant.teams * variant.n);
    const int64_t products = count_tiles(work, variant) / along;
    const int64_t blocks = variant.resident * MULTIPROCESSORS / products;
    return variant.splits ? 1 : min_i64(divide_up(along, max_i64(blocks, 1)), MOST_TILES);
}

// Of the matrices, in a thread's round.
static int vectors_in_flight(const program *code, product_variant variant) {
    return variant.unroll * count_matrices(code) *
           (code->schedule == SCHEDULE_ROWS ? variant.n : 1);
}

// A block with no next round to ask for needs few registers, so the next kernel's fit beside it.
static bool is_lean(const program *code, product_variant variant) {
    return variant.has_one_step && variant.m == 1 && code->schedule == SCHEDULE_ROWS &&
           vectors_in_flight(code, variant) <= LEAN_VECTORS;
}

// See await_turn in products.cuh. The turns come no more slowly than the memory serves them. Blocks
// of a later wave have no previous kernel to make way for, so they take no turns.
static uint64_t gap_between_turns(const program *code, product_variant variant, int64_t blocks) {
    if (variant.m > 1 || variant.splits || blocks > budget_for(1).blocks * MULTIPROCESSORS)
        return 0;
    const int64_t bytes = blocks * WARP * vectors_in_flight(code, variant) * WIDEST_ACCESS;
    const int64_t cycles = bytes / BYTES_A_CYCLE;
    // Tuned on an H200, for one row. A longer product gains more by an early start.
    return variant.has_one_step ? cycles : cycles * 2 / 5;
}

tiling cuda_tile_product(const task *work) {
    const program *code = work->code;
    product_variant variant = {.bits = 0};
    variant.is_wide = cuda_needs_wide_indices(work);
    variant.lanes = choose_lanes(work);
    choose_short_axis(work, &variant);
    if (code->schedule == SCHEDULE_ROWS)
        tile_along_sums(work, &variant);
    else
        tile_across_sums(work, &variant);
    const int64_t part_length = choose_part_length(work, &variant);
    EACH_MATRIX_LOAD(code, step)
    if (step->slot < PRODUCT_SLOTS && work->pointers[step->slot].is_settled)
        variant.settled |= 1U << step->slot;
    const int64_t tiles = tiles_of_a_block(work, variant);
    const int64_t blocks = count_blocks(work, variant, tiles);
    variant.has_one_step = tiles == 1 && !variant.loops;
    if (is_lean(code, variant)) variant.resident = LEAN_BLOCKS;
    // Any chunks that this step gives beyond the blocks have nothing to do.
    return (tiling){.variant = variant.bits,
                    .flags = tiles | gap_between_turns(code, variant, blocks) << PRODUCT_GAP_SHIFT,
                    .outer_step = work->outer_count / blocks,
                    .part_length = part_length,
                    .parts = divide_up(work->inner_count, part_length)};
}
