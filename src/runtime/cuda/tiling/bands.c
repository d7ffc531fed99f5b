// Chooses how many rounds of a band's rows are on their way to shared memory: see source/bands.c.
#include "runtime/cuda/tiling/measures.h"

enum { MOST_STAGES = 3, MOST_STAGED_BYTES = 40 << 10, NARROWEST_COPY = 4 };

// With up to this many points to a thread, two blocks fit on a multiprocessor. If each thread then
// loads this many bytes, one block's loads cover the other's reductions.
enum { FEW_POINTS = 16, ENOUGH_BYTES = 128 };

bool cuda_has_enough_in_flight(const program *code, cuda_variant variant) {
    const int points = variant.unroll * variant.lanes;
    int bytes = 0;
    EACH_ACCESS(code, step)
    if (step->code == DO_LOAD && !is_indexed(step) &&
        cuda_is_contiguous(code, variant, step->pattern) &&
        pattern_moves_on(code, step->pattern, SIDE_OUTER))
        bytes += points * dtypes[step->storage].size;
    return points <= FEW_POINTS && bytes >= ENOUGH_BYTES;
}

bool cuda_is_staged(const program *code, cuda_variant variant, const instruction *step) {
    if (step->code != DO_LOAD || is_indexed(step) ||
        !cuda_is_contiguous(code, variant, step->pattern))
        return false;
    for (int axis = 0; axis < code->rank; axis++)
        if (program_patterns(code)[step->pattern].strides[axis] == STRIDE_ZERO) return false;
    const int bytes = variant.lanes * dtypes[step->storage].size;
    return bytes >= NARROWEST_COPY && bytes <= WIDEST_ACCESS;
}

int cuda_stage_bytes(const program *code, cuda_variant variant) {
    int bytes = 0;
    EACH_ACCESS(code, step)
    if (cuda_is_staged(code, variant, step)) bytes += dtypes[step->storage].size;
    return bytes * variant.lanes * variant.unroll * CUDA_THREADS;
}

// Transposed operands need the shared memory for their tiles. Where a block takes several rows at a
// time, stages cost more than they hide.
int cuda_count_stages(const program *code, cuda_variant variant) {
    const int bytes = cuda_stage_bytes(code, variant);
    if (variant.tiled || bytes == 0 || variant.width < CUDA_THREADS ||
        cuda_has_enough_in_flight(code, variant))
        return 0;
    return (int)min_i64(MOST_STAGED_BYTES / bytes, MOST_STAGES);
}
