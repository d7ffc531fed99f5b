// Chooses the tiles of shared memory that transposed operands pass through.
#include "runtime/cuda/tiling/measures.h"

enum {
    FEWEST_POINTS = 1 << 12, // A smaller task takes no longer with scattered accesses.
    PATCH_SIDE = 64,
    THIN_PATCH_POINTS = 512, // Where one side is short, the other grows to make up this many.
    THREAD_POINTS = 16,
    FEW_INSTRUCTIONS = 24,
    BANK = 4, // Bytes.
    MOST_TILE_BYTES = 40 << 10,
};

#define EACH_ACCESS_BY(code, patterns, step)                                                       \
    EACH_INSTRUCTION(code, step) if (cuda_is_among(patterns, step))

int cuda_transposed_patterns(const task *work) {
    const program *code = work->code;
    if (code->rank < 2 || code->fold_count > 0 || code->scan_count > 0 ||
        work->outer_count * work->inner_count < FEWEST_POINTS)
        return 0;
    const int across_axis = cuda_across_axis(code);
    int patterns = 0;
    EACH_ACCESS(code, step) {
        if (is_indexed(step) || step->pattern >= CUDA_TILED_PATTERNS) continue;
        const int64_t across = abs_i64(stride_of(work, step->pattern, across_axis));
        const int64_t along = abs_i64(stride_of(work, step->pattern, vector_axis(code)));
        if (work->sizes[across_axis] > 1 && across > 0 && across < along &&
            across * dtypes[step->storage].size < SECTOR)
            patterns |= 1 << step->pattern;
    }
    return patterns;
}

int cuda_least_element(const program *code, int patterns) {
    int64_t bytes = WIDEST_ACCESS;
    EACH_ACCESS_BY(code, patterns, step) bytes = min_i64(bytes, dtypes[step->storage].size);
    return (int)bytes;
}

static int largest_element(const program *code, int patterns) {
    int64_t bytes = 1;
    EACH_ACCESS_BY(code, patterns, step) bytes = max_i64(bytes, dtypes[step->storage].size);
    return (int)bytes;
}

void cuda_use_tiles(const task *work, cuda_variant *variant, int patterns, int64_t height) {
    const program *code = work->code;
    const int across_axis = cuda_across_axis(code);
    int64_t lanes = min_i64(WIDEST_ACCESS / largest_element(code, patterns), MOST_LANES);
    EACH_ACCESS_BY(code, patterns, step)
    if (stride_of(work, step->pattern, across_axis) != 1) lanes = 1;
    while (work->sizes[across_axis] % lanes != 0 || height % lanes != 0 ||
           variant->lanes * variant->unroll % lanes != 0)
        lanes /= 2;
    variant->tiled = patterns;
    variant->across_lanes = lanes;
    variant->height_bits = __builtin_ctzll(height);
}

bool cuda_tiles_keep_alignment(const task *work, cuda_variant variant) {
    const program *code = work->code;
    EACH_ACCESS_BY(code, variant.tiled, step)
    for (int axis = 0; axis < code->rank; axis++)
        if (axis != cuda_across_axis(code) && work->sizes[axis] > 1 &&
            stride_of(work, step->pattern, axis) % variant.across_lanes != 0)
            return false;
    return true;
}

// The side of a patch on an axis of `size` points, where the other axis has `other`.
static int64_t patch_side(int64_t size, int64_t other, int64_t usual) {
    return min_i64(power_of_two_above(size),
                   max_i64(usual, THIN_PATCH_POINTS / power_of_two_above(other)));
}

tiling cuda_tile_patches(const task *work, cuda_variant *variant, int patterns) {
    const program *code = work->code;
    const int64_t across = work->sizes[code->rank - 2], along = work->sizes[code->rank - 1];
    const int lanes = lanes_dividing(work, full_lanes(work));
    // Where rows do not start on cache lines, long runs of them split fewer lines between blocks.
    // But thin patches are slower with more points, and much arithmetic would take long to compile.
    const bool is_long =
        min_i64(across, along) > PATCH_SIDE / 2 && code->instruction_count <= FEW_INSTRUCTIONS;
    const int scale = is_long ? 2 : 1;
    int64_t points = scale * THREAD_POINTS;
    if (largest_element(code, patterns) > 4) points /= 2;
    while (points > lanes &&
           (points * streamed_bytes(work) > MOST_LOADED_BYTES || points > 16 * lanes))
        points /= 2;
    const int64_t length = patch_side(along, across, scale * PATCH_SIDE);
    const int64_t height =
        min_i64(patch_side(across, along, PATCH_SIDE), CUDA_THREADS * points / length);
    points = min_i64(points, height * length);
    variant->lanes = lanes;
    variant->unroll = points / lanes;
    variant->width = length / lanes;
    cuda_use_tiles(work, variant, patterns, height);

    const int64_t patches =
        work->outer_count / (across * along) * divide_up(across, height) * divide_up(along, length);
    return (tiling){.outer_step = work->outer_count,
                    .part_length = patches,
                    .parts = divide_up(patches, CUDA_THREADS * points / (height * length))};
}

// Threads that are side by side reach groups that are a pitch apart. An odd number of banks, or of
// the vectors that are moved at once, puts each in banks of its own.
int cuda_tile_pitch(cuda_variant variant, int element_bytes) {
    const int elements = variant.lanes << variant.height_bits;
    const int unit = (int)max_i64(variant.across_lanes, BANK / element_bytes);
    return elements < unit ? elements : (elements / unit | 1) * unit;
}

static int bytes_of(const program *code, cuda_variant variant, cuda_tile_shape shape) {
    int64_t most = 0;
    EACH_ACCESS_BY(code, variant.tiled, step) {
        const int size = dtypes[step->storage].size;
        most = max_i64(most, cuda_tile_pitch(variant, size) * size);
    }
    return (int)most * (shape.length / variant.lanes) * (CUDA_THREADS / shape.team);
}

cuda_tile_shape cuda_shape_of_tile(const program *code, cuda_variant variant) {
    cuda_tile_shape shape = {.height = 1 << variant.height_bits,
                             .length = variant.width * variant.lanes,
                             .team = CUDA_THREADS,
                             .vectors = variant.unroll};
    if (code->schedule != SCHEDULE_ROWS) {
        shape.team = shape.height * variant.width / variant.unroll;
        shape.bytes = bytes_of(code, variant, shape);
        return shape;
    }
    // Long rows pass through a few vectors at a time.
    for (;; shape.vectors--) {
        shape.length = variant.width * variant.lanes * shape.vectors;
        shape.bytes = bytes_of(code, variant, shape);
        if (shape.bytes <= MOST_TILE_BYTES && variant.unroll % shape.vectors == 0 &&
            shape.vectors * variant.lanes % variant.across_lanes == 0)
            return shape;
    }
}
