// Chooses what a band keeps in registers, and how many rounds of its rows are on their way to
// shared memory: see source/bands.c.
#include "runtime/cuda/tiling/measures.h"

enum { MOST_STAGES = 3, MOST_STAGED_BYTES = 40 << 10, NARROWEST_COPY = 4 };

// With up to this many points to a thread, two blocks fit on a multiprocessor. If each thread then
// loads this many bytes, one block's loads cover the other's reductions.
enum { FEW_POINTS = 16, ENOUGH_BYTES = 128 };

// ---- Registers ----

// Of the 128 registers that a thread has when two blocks share a multiprocessor, addresses and
// passing values take about 32.
enum { FREE_REGISTERS = 96, MOST_PLACED_STEPS = 512 };

static bool is_of_column(const program *code, cuda_variant variant, const instruction *step) {
    return step->code == DO_LOAD && !is_indexed(step) && step->level == LEVEL_ELEMENT &&
           cuda_is_contiguous(code, variant, step->pattern) &&
           !pattern_moves_on(code, step->pattern, SIDE_OUTER);
}

// About how many a thread's sums take, with the values that it keeps from one loop for another.
static int kept_registers(const program *code, cuda_variant variant, bool with_columns) {
    placement places[MOST_PLACED_STEPS];
    if (code->instruction_count > MOST_PLACED_STEPS) return INT32_MAX;
    program_place(code, KEEP_ALL, places);
    int bytes = 0;
    EACH_INSTRUCTION(code, step) {
        const placement own = places[step - code->instructions];
        const bool is_kept = step->level == LEVEL_ELEMENT && own.read_in & ~own.runs_in;
        if (step->code == DO_PARTIAL_SUM || (with_columns && is_of_column(code, variant, step)))
            bytes += type_size(step->type);
        else if (is_kept)
            bytes += step->code == DO_LOAD ? dtypes[step->storage].size : type_size(step->type);
    }
    return bytes * variant.unroll * variant.lanes / (int)sizeof(uint32_t);
}

int cuda_resident_bands(const program *code, cuda_variant variant) {
    const bool is_light = !variant.tiled && variant.unroll * variant.lanes <= MOST_SUMMED_POINTS;
    return is_light && kept_registers(code, variant, false) <= FREE_REGISTERS ? 2 : 1;
}

// The stages leave little of the first-level cache, so a weight would often come from the second.
bool cuda_is_held_column(const program *code, cuda_variant variant, const instruction *step) {
    if (variant.tiled || !is_of_column(code, variant, step)) return false;
    return kept_registers(code, variant, true) <=
           2 * FREE_REGISTERS / cuda_resident_bands(code, variant);
}

// ---- Stages ----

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

// Transposed operands need the shared memory for their tiles.
int cuda_count_stages(const program *code, cuda_variant variant) {
    const int bytes = cuda_stage_bytes(code, variant);
    if (variant.tiled || bytes == 0 || cuda_has_enough_in_flight(code, variant)) return 0;
    return (int)min_i64(MOST_STAGED_BYTES / bytes, MOST_STAGES);
}
