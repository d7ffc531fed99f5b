// Long rows of an odd length, such as the logits of 50,257 words. Each starts at another place in a
// vector, so a few elements are peeled off each end, and the rest move as whole vectors. How many
// follows from the row's offset in its tensor and never from an address, so the order of a sum does
// not either.
#include "runtime/cuda/tiling/measures.h"

static bool moves_whole_vectors(const program *code, const instruction *step) {
    return is_affine_access(step) &&
           cuda_is_contiguous(code, (cuda_variant){.peels = true}, step->pattern);
}

int cuda_peeled_pattern(const program *code) {
    EACH_ACCESS(code, step) if (moves_whole_vectors(code, step)) return step->pattern;
    return -1;
}

static bool rows_start_alike(const task *work, int first, int second, int lanes) {
    for (int axis = 0; axis < work->code->rank - 1; axis++)
        if ((stride_of(work, first, axis) - stride_of(work, second, axis)) % lanes != 0)
            return false;
    return true;
}

bool cuda_can_peel(const task *work) {
    const program *code = work->code;
    const int last = code->rank - 1, lanes = full_lanes(work);
    const int leader = cuda_peeled_pattern(code);
    const bool has_plain_rows = code->schedule == SCHEDULE_POINTWISE || code->outer_rank == last;
    if (leader < 0 || !has_plain_rows || code->fold_count + code->scan_count > 0) return false;
    if (work->sizes[last] % lanes == 0) return false;
    EACH_ACCESS(code, step) {
        const bool is_strided = program_patterns(code)[step->pattern].strides[last] == STRIDE_GIVEN;
        const bool is_gathered = is_indexed(step) && step->level == LEVEL_ELEMENT;
        if (is_strided || is_gathered) return false;
        if (moves_whole_vectors(code, step) &&
            !rows_start_alike(work, leader, step->pattern, lanes))
            return false;
    }
    return true;
}
