// Amends the tiling of a task whose threads wait for dependent loads, loop over folds or scan, or
// whose vectors are flipped.
#include "runtime/cuda/tiling/measures.h"

#include <math.h>

enum {
    MOST_INDEXED_POINTS = 32,
    // A fold is long work for a thread, and of uneven length, so the blocks must be many.
    ENOUGH_FOLDING_BLOCKS = 2048,
    MOST_FOLDING_PARTS = 512, // Of a strip of columns, all of which one block combines.
    MOST_LANES_APART = 4,     // That go round a loop with bounds of their own.

    LEAST_TEAM = 4,
    MOST_TEAM_ROUNDS = 8,
    SHORT_FOLD = 2, // Rounds.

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

static bool has_work_for_teams(const program *code) {
    for (int i = 0; i < code->instruction_count; i++)
        if (code->instructions[i].code == DO_LOOP && cuda_suits_teams(code, i)) return true;
    return false;
}

// Whether the rows that teams load are of 16 bits or fewer, whatever the blocks' sums are.
static bool teams_load_halves(const program *code) {
    for (int i = 0; i < code->instruction_count; i++) {
        const instruction *start = &code->instructions[i];
        if (start->code != DO_LOOP || !cuda_suits_teams(code, i)) continue;
        for (const instruction *step = start; step < code->instructions + start->slot; step++)
            if (step->code == DO_LOAD && !step->is_uniform &&
                dtypes[step->storage].size * MOST_LANES > WIDEST_ACCESS)
                return false;
    }
    return true;
}

// A short fold spends most of its time finding its rows, which longer vectors then share.
static int lanes_of_teams(const task *work, int lanes) {
    const bool fills_team = work->sizes[work->code->rank - 1] % (MOST_LANES * LEAST_TEAM) == 0;
    const bool gains = work->usual_rounds <= SHORT_FOLD || teams_load_halves(work->code);
    return fills_team && gains ? MOST_LANES : lanes;
}

// A vector stays within a row, so that one index or one loop serves it. A fold's rounds keep loads
// in flight, and so take the place of more vectors.
static tiling retile_pointwise(const task *work, cuda_variant *variant, tiling made) {
    const program *code = work->code;
    int lanes = variant->lanes;
    if (code->rank > 1) lanes = lanes_dividing(work, lanes);
    if (code->rank > 1 && has_work_for_teams(code)) lanes = lanes_of_teams(work, lanes);
    if (has_bounds_by_lane(code)) lanes = (int)min_i64(lanes, MOST_LANES_APART);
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
    if (variant->width == 0)
        made.outer_step = min_i64(work->outer_count, (int64_t)WARP * variant->lanes);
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

// ---- Teams ----

bool cuda_suits_teams(const program *code, int loop) {
    const instruction *start = &code->instructions[loop], *end = &code->instructions[start->slot];
    for (const instruction *outer = code->instructions; outer < start; outer++)
        if (outer->code == DO_LOOP && outer->slot > loop) return false;
    bool loads[2] = {false, false}; // By whether they are uniform.
    for (const instruction *step = start + 1; step < end; step++) {
        if (step->code == DO_LOOP) return false;
        if (step->code == DO_LOAD) loads[step->is_uniform] = true;
    }
    return start->is_uniform && loads[false] && loads[true];
}

// The longest runs of a warp's threads that always lie along one run of the vectors' axis.
static int64_t team_size(const task *work, cuda_variant variant, tiling made) {
    if (variant.has_tail || variant.interleave > 1) return 1;
    const int64_t width = variant.width ? variant.width : made.outer_step / variant.lanes;
    const int64_t multiples = work->sizes[vector_axis(work->code)] / variant.lanes | width | WARP;
    return multiples & -multiples;
}

static tiling form_teams(const task *work, cuda_variant *variant, tiling made) {
    const int64_t team = team_size(work, *variant, made);
    if (team < LEAST_TEAM || !has_work_for_teams(work->code)) return made;
    // Spare rounds cost instructions and registers.
    const int64_t usual = power_of_two_above(max_i64(llround(work->usual_rounds), SHORT_FOLD));
    variant->team_rounds = min_i64(min_i64(team, MOST_TEAM_ROUNDS), usual);
    made.flags |= (uint64_t)team << CUDA_TEAM_SHIFT;
    return made;
}

// Checks of indices, which what follows must often wait for. They can be combined in any order.
static bool only_checks(const program *code) {
    EACH_INSTRUCTION(code, step)
    if (is_reduction(step) && (step->code != DO_TOTAL || type_is_float(step->type))) return false;
    return true;
}

// Each round of a part waits for memory, so few indices are spread over as many blocks as can be.
static tiling retile_checks(const task *work, cuda_variant variant, tiling made) {
    if (!variant.loops || !work->code->splittable || !only_checks(work->code)) return made;
    const int64_t round = (int64_t)variant.width * variant.unroll * variant.lanes;
    const int64_t share = round_up(divide_up(work->inner_count, 2 * ENOUGH_BLOCKS), round);
    made.part_length = min_i64(made.part_length, max_i64(share, round));
    return made;
}

static tiling retile(const task *work, cuda_variant *variant, tiling made) {
    const program *code = work->code;
    const bool folds = code->fold_count > 0;
    if (code->schedule == SCHEDULE_POINTWISE)
        return folds || has_whole_vector_index(code) ? retile_pointwise(work, variant, made) : made;
    if (code->schedule == SCHEDULE_ROWS)
        return folds ? retile_folding_rows(work, variant, made)
                     : retile_checks(work, *variant, made);
    if (code->scan_count > 0) return retile_scanned_columns(work, variant, made);
    return folds ? retile_folding_columns(work, variant, made) : made;
}

// Whether the strided vectors all lie whole in memory, back to front, as after a flip.
static bool reverses_vectors(const task *work, cuda_variant variant) {
    const program *code = work->code;
    const int along = vector_axis(code);
    bool found = false;
    EACH_ACCESS(code, step) {
        if (is_indexed(step) ||
            program_patterns(code)[step->pattern].strides[along] != STRIDE_GIVEN)
            continue;
        for (int axis = 0; axis < code->rank; axis++) {
            const int64_t stride = stride_of(work, step->pattern, axis);
            if (axis == along ? stride != -1 : stride % variant.lanes != 0) return false;
        }
        found = true;
    }
    return found && !variant.is_ragged;
}

tiling cuda_retile_for_waves(const task *work, cuda_variant *variant, tiling made) {
    if (variant->tiled || work->code->partial_sum_count > 0) return made;
    made = retile(work, variant, made);
    variant->reverses = reverses_vectors(work, *variant);
    return form_teams(work, variant, made);
}
