// The target descriptions are here, and not with their devices, because a remote device and a call
// that only infers layouts must plan for hardware that this process never opens.
#include "runtime/device/device.h"
#include "runtime/device/gpu_sort.h"
#include "support/base/numbers.h"

// A block is a run of rows, which it adds in float32 to sums that stay in the cache. So it takes at
// most a few hundred, and enough that the sums are a small share of the work. Work that fits the
// cache loses little by a second pass.
static int64_t cpu_partial_sum_blocks(int64_t rows, int64_t row_length, int sums) {
    enum { FEWEST_ROWS = 16, MOST_ROWS = 256, FEWEST_BLOCKS = 16, ENOUGH_BLOCKS = 64 };
    enum { CACHED_POINTS = 1 << 16 };
    if (rows < FEWEST_BLOCKS * FEWEST_ROWS || sums * row_length > CACHED_POINTS ||
        rows * row_length < CACHED_POINTS)
        return 0;
    return divide_up(rows, min_i64(round_up(rows / ENOUGH_BLOCKS, FEWEST_ROWS), MOST_ROWS));
}

static const target_description cpu = {
    .lanes = 16,
    .has_cheap_shuffles = true,
    .dithers = true,
    .longest_tiled_row = 2048,
    .split_rows = {{1 << 18, 64}, {1 << 22, INT64_MAX}},
    .split_columns = {{1 << 13, 8192}, {1 << 16, INT64_MAX}},
    .sort_tile_length = 1 << 15,
    .sort_digit_bits = 11,
    .narrowest_sorted_row = 16,
    .partial_sum_blocks = cpu_partial_sum_blocks,
    .eager = {.has_cpu_kernels = true,
              .checks_integer_division = true,
              .variance_in_double = true,
              .rms_norm_keeps_format = true,
              .short_bag_results = true,
              .resizes_by_axis = true,
              .padding_keeps_format = true,
              .widens_threshold = true,
              .widens_exponent = true,
              .unchecked_half_fills = true},
};

// A thread keeps its share of each sum in registers. The blocks' sums make a trip through memory,
// so there are only enough to fill a large GPU once. Small work stays in the cache for its second
// pass, which then costs less than another launch.
static int64_t cuda_partial_sum_blocks(int64_t rows, int64_t row_length, int sums) {
    enum { LONGEST_ROW = 8192, MOST_SUMS = 3 * LONGEST_ROW, FEWEST_ROWS = 1024 };
    enum { FEWEST_POINTS = 1 << 20, PROCESSORS = 132, SHORTEST_BAND = 8 };
    enum { LONGEST_SHARING_ROW = 6144 }; // That leaves registers for two blocks on each processor.
    if (row_length > LONGEST_ROW || sums * row_length > MOST_SUMS || rows < FEWEST_ROWS ||
        rows * row_length < FEWEST_POINTS)
        return 0;
    const int64_t blocks = row_length > LONGEST_SHARING_ROW ? PROCESSORS : 2 * PROCESSORS;
    return divide_up(rows, max_i64(divide_up(rows, blocks), SHORTEST_BAND));
}

// A GPU takes hundreds of blocks to fill, so it splits rows sooner.
static const target_description cuda = {
    .lanes = 16,
    .vectors_span_rows = true,
    .widens_vectors = true,
    .longest_tiled_row = 2048,
    .runs_down_columns = true,
    .shares_work_between_products = true,
    .planes_of_a_vector = 8,
    .split_rows = {{1 << 16, 256}, {1 << 22, INT64_MAX}},
    .split_columns = {{1 << 11, 8192}, {1 << 16, INT64_MAX}},
    .sort_tile_length = CUDA_SORT_TILE,
    .sort_digit_bits = CUDA_SORT_BITS,
    .least_separable_bytes = 4 << 20,
    .partial_sum_blocks = cuda_partial_sum_blocks,
    .eager = {.divides_by_reciprocal = true,
              .max_pool2d_gathers = true,
              .widens_statistics = true,
              .inference_statistics = true,
              .widens_coefficients = true,
              .widens_addcmul_integers = true},
};

const target_description *target_of(DLDeviceType kind) {
    return kind == kDLCPU ? &cpu : &cuda;
}
