// Shares out windows whose threads march down the rows, and finds the work that one row can leave
// for the next: see source/marches.c.
#include "runtime/cuda/tiling/measures.h"

enum {
    MOST_KEPT_WORDS = 48, // Registers that the taps' results may take.
    // Each march works out its column's indices and fills its taps, so a long one wastes less. But
    // short ones keep the GPU's accesses close together in memory, and make more blocks.
    SHORTEST_MARCH = 2,
    USUAL_MARCH = 8,
    FEWEST_MARCHING_BLOCKS = 256,
    MOST_UNROLLED_POINTS = 32,
    NO_TAP = -1,
};

static bool is_of_element(const program *code, int index) {
    return code->instructions[index].level == LEVEL_ELEMENT;
}

bool cuda_marches(const program *code) {
    if (code->schedule != SCHEDULE_COLUMNS || code->instruction_count > CUDA_MOST_MARCHING_STEPS ||
        code->reduction_count + code->total_count + code->scan_count + code->fold_count > 0 ||
        !cuda_splits_columns(code))
        return false;
    bool needs_load[CUDA_MOST_MARCHING_STEPS], has_index = false;
    for (int i = 0; i < code->instruction_count; i++) {
        const instruction *step = &code->instructions[i];
        if (is_indexed(step) && needs_load[index_operand(step)]) return false;
        has_index |= is_indexed(step);
        needs_load[i] = step->code == DO_LOAD;
        for (int j = 0; j < step->operand_count; j++)
            needs_load[i] |= needs_load[step->operands[j]];
    }
    return has_index;
}

// ---- Taps ----

int cuda_moving_term(const program *code, int index) {
    const instruction *step = &code->instructions[index];
    if (step->code != DO_PRIMITIVE || step->op != PRIM_add) return -1;
    for (int j = 0; j < 2; j++)
        if (code->instructions[step->operands[j]].level == LEVEL_TASK) return -1;
    const bool first_moves = is_of_element(code, step->operands[0]);
    return first_moves == is_of_element(code, step->operands[1]) ? -1 : !first_moves;
}

int cuda_moving_part(const program *code, int index) {
    for (int term; (term = cuda_moving_term(code, index)) >= 0;)
        index = code->instructions[index].operands[term];
    return index;
}

static int tap_with_key(const cuda_taps *taps, int index) {
    for (int tap = 0; tap < taps->count; tap++)
        if (taps->keys[tap] == index) return tap;
    return NO_TAP;
}

static bool stands_still(const program *code, const instruction *step) {
    return !is_addressed(step) || !pattern_moves_on(code, step->pattern, SIDE_INNER);
}

static void find_steps_of_row(const program *code, cuda_taps *taps) {
    for (int i = 0; i < code->instruction_count; i++) {
        const instruction *step = &code->instructions[i];
        bool is_of_row =
            step->code == DO_PRIMITIVE ||
            (step->code == DO_INDEX && !pattern_moves_on(code, step->pattern, SIDE_OUTER));
        for (int j = 0; j < step->operand_count; j++)
            is_of_row &= taps->steps[step->operands[j]].is_of_row ||
                         code->instructions[step->operands[j]].level == LEVEL_TASK;
        taps->steps[i].is_of_row = is_of_row && step->level == LEVEL_ELEMENT;
    }
}

static void find_keys(const program *code, cuda_taps *taps) {
    EACH_ACCESS(code, step) {
        if (!is_indexed(step) || !stands_still(code, step)) continue;
        const int key = cuda_moving_part(code, index_operand(step));
        if (taps->steps[key].is_of_row && code->instructions[key].code == DO_PRIMITIVE &&
            taps->count < CUDA_MOST_TAPS && tap_with_key(taps, key) == NO_TAP)
            taps->keys[taps->count++] = key;
    }
}

// The tap whose key is all that the instruction's value changes with.
static int tap_of_step(const program *code, const cuda_taps *taps, int index, bool ends_at_loads) {
    const instruction *step = &code->instructions[index];
    if (!is_computed(step) || taps->steps[index].is_of_row || !stands_still(code, step))
        return NO_TAP;
    int found = NO_TAP;
    for (int j = 0; j < step->operand_count; j++) {
        const int operand = step->operands[j];
        if (!is_of_element(code, operand)) continue;
        if (ends_at_loads && code->instructions[operand].code == DO_LOAD) return NO_TAP;
        const int tap =
            taps->steps[operand].is_of_row ? tap_with_key(taps, operand) : taps->steps[operand].tap;
        if (tap == NO_TAP || (found != NO_TAP && tap != found)) return NO_TAP;
        found = tap;
    }
    return found;
}

static void find_steps(const program *code, cuda_taps *taps, bool ends_at_loads) {
    int counts[CUDA_MOST_TAPS] = {0};
    for (int i = 0; i < code->instruction_count; i++) {
        const instruction *step = &code->instructions[i];
        const int tap = tap_of_step(code, taps, i, ends_at_loads);
        taps->steps[i].tap = (int8_t)tap;
        if (tap != NO_TAP) taps->steps[i].number = counts[tap]++;
        for (int j = 0; j < step->operand_count; j++) {
            struct tap_step *source = &taps->steps[step->operands[j]];
            source->is_result |= source->tap != NO_TAP && source->tap != tap;
            source->is_result |= source->is_of_row && !taps->steps[i].is_of_row;
        }
    }
}

int cuda_next_in_tap(const program *code, const cuda_taps *taps, int tap, int after) {
    for (int i = after + 1; i < code->instruction_count; i++)
        if (taps->steps[i].tap == tap) return i;
    return -1;
}

static bool have_like_roles(const program *code, const cuda_taps *taps, int a, int b) {
    if (!is_of_element(code, a) || !is_of_element(code, b)) return a == b;
    const struct tap_step *first = &taps->steps[a], *second = &taps->steps[b];
    if (first->is_of_row || second->is_of_row)
        return first->is_of_row == second->is_of_row &&
               code->instructions[a].type == code->instructions[b].type;
    return first->number == second->number;
}

static bool are_like_steps(const program *code, const cuda_taps *taps, int a, int b) {
    const instruction *first = &code->instructions[a], *second = &code->instructions[b];
    bool is_same = first->code == second->code && first->op == second->op &&
                   first->type == second->type && first->storage == second->storage &&
                   first->slot == second->slot && first->pattern == second->pattern &&
                   taps->steps[a].is_result == taps->steps[b].is_result;
    for (int j = 0; j < first->operand_count && is_same; j++)
        is_same = have_like_roles(code, taps, first->operands[j], second->operands[j]);
    return is_same;
}

// Whether they would have equal results if their keys were equal.
static bool are_like_taps(const program *code, const cuda_taps *taps, int first, int second) {
    for (int a = -1, b = -1;;) {
        a = cuda_next_in_tap(code, taps, first, a);
        b = cuda_next_in_tap(code, taps, second, b);
        if (a < 0 || b < 0) return a == b;
        if (!are_like_steps(code, taps, a, b)) return false;
    }
}

static int64_t words_of_results(const program *code, const cuda_taps *taps, int tap, int lanes) {
    int64_t words = 0;
    for (int i = -1; (i = cuda_next_in_tap(code, taps, tap, i)) >= 0;) {
        const instruction *step = &code->instructions[i];
        const bool is_packed =
            step->code == DO_LOAD && code->instructions[index_operand(step)].is_uniform;
        const int64_t size = is_packed ? dtypes[step->storage].size : type_size(step->type);
        if (taps->steps[i].is_result) words += divide_up(size * (step->is_uniform ? 1 : lanes), 4);
    }
    return words;
}

// A tap is worth keeping if another is like it, and registers are left for them all.
static void choose_taps(const program *code, cuda_taps *taps, int lanes) {
    int members[CUDA_MOST_TAPS] = {0};
    for (int tap = 0; tap < taps->count; tap++) {
        int family = 0;
        while (!are_like_taps(code, taps, family, tap)) family++;
        taps->families[tap] = family;
        members[family]++;
    }
    int64_t spare = MOST_KEPT_WORDS;
    for (int tap = 0; tap < taps->count; tap++) {
        const int64_t words = members[tap] * words_of_results(code, taps, tap, lanes);
        const bool is_chosen = members[tap] > 1 && words <= spare;
        if (is_chosen) spare -= words;
        taps->is_kept[tap] = is_chosen || taps->is_kept[taps->families[tap]];
        taps->keeps_any |= is_chosen;
    }
}

// Taps that differ in their arithmetic, as a filter's do in their weights, may still share loads.
void cuda_find_taps(const program *code, int lanes, cuda_taps *out) {
    for (int ends_at_loads = 0; ends_at_loads < 2; ends_at_loads++) {
        *out = (cuda_taps){0};
        find_steps_of_row(code, out);
        find_keys(code, out);
        find_steps(code, out, ends_at_loads);
        choose_taps(code, out, lanes);
        if (out->keeps_any) return;
    }
}

// ---- Tiling ----

// With nothing kept from row to row, the rows are independent, and several are loaded at once.
static int rows_at_once(const program *code, int lanes) {
    int64_t bytes = 0;
    EACH_ACCESS(code, step)
    if (step->code == DO_LOAD && step->level == LEVEL_ELEMENT)
        bytes += (int64_t)lanes * dtypes[step->storage].size;
    const int64_t rows = power_of_two_above(divide_up(2 * BYTES_IN_FLIGHT, max_i64(bytes, 1)));
    return (int)min_i64(rows, min_i64(MOST_UNROLL, MOST_UNROLLED_POINTS / lanes));
}

// About the loads that a march makes before its first row.
static int64_t loads_at_start(const program *code, cuda_variant variant) {
    int64_t loads = 0;
    EACH_ACCESS(code, step) {
        const bool is_strided =
            program_patterns(code)[step->pattern].strides[vector_axis(code)] == STRIDE_GIVEN;
        if (step->level == LEVEL_ROW) loads += is_strided ? variant.lanes : 1;
        if (step->level == LEVEL_ELEMENT && is_indexed(step))
            loads += code->instructions[index_operand(step)].is_uniform ? 1 : variant.lanes;
    }
    return loads;
}

// Shorter vectors are better than taps that do not fit the registers.
static int choose_lanes(const task *work, bool *out_keeps) {
    const int most = cuda_runs_across_planes(work) ? MOST_LANES : full_lanes(work);
    const int widest = lanes_dividing(work, most);
    cuda_taps taps;
    for (int lanes = widest; lanes >= max_i64(widest / 2, 1); lanes /= 2) {
        cuda_find_taps(work->code, lanes, &taps);
        *out_keeps = taps.keeps_any;
        if (taps.keeps_any) return lanes;
    }
    return widest;
}

tiling cuda_tile_marches(const task *work, cuda_variant *variant) {
    bool keeps = false;
    variant->marches = true;
    variant->loops = true;
    variant->lanes = choose_lanes(work, &keeps);
    variant->width = CUDA_THREADS;
    variant->unroll = keeps ? 1 : rows_at_once(work->code, variant->lanes);

    tiling made = {.outer_step = (int64_t)CUDA_THREADS * variant->lanes};
    const int64_t steps = divide_up(work->outer_count, made.outer_step) * work->inner_count;
    const int64_t longest = min_i64(steps / FEWEST_MARCHING_BLOCKS, CUDA_LONGEST_MARCH);
    const int64_t best = max_i64(loads_at_start(work->code, *variant), USUAL_MARCH);
    const int64_t wanted = max_i64(min_i64(best, longest), SHORTEST_MARCH);
    const int64_t even = divide_up(work->inner_count, divide_up(work->inner_count, wanted));
    made.part_length = round_up(even, variant->unroll);
    return made;
}
