#include "runtime/cpu/tiling.h"

#include "support/base/numbers.h"

enum {
    SMALLEST_CHUNK = 1 << 14,
    LARGEST_CHUNK = 1 << 17,
    PART_POINTS = 1 << 16,
    WIDEST_VECTOR = 16,
    NARROWEST_COLUMNS = 64,
    REREAD_POINTS = 1 << 17, // What later loops can read again from the second-level cache.
    ENOUGH_CHUNKS = 64,
    SHORTEST_PART = 64, // Rows of a column, so that partial results are a small share of the work.
};

// How many times the usual work a point is, for the folds' loops that it goes round.
static int64_t point_weight(const task *work) {
    return max_i64(work->steps_per_point / work->code->instruction_count, 1);
}

// Long chunks stream better, and many of them balance better.
static int64_t chunk_points(const task *work) {
    const int64_t share = power_of_two_above(work->outer_count * work->inner_count / ENOUGH_CHUNKS);
    const int64_t weight = power_of_two_above(point_weight(work));
    const int64_t points = min_i64(max_i64(share, SMALLEST_CHUNK / weight), LARGEST_CHUNK / weight);
    return max_i64(points, NARROWEST_COLUMNS);
}

// Flattening would cost what the lanes of a row share: a fold's bounds, or a gathered row's index.
static bool can_flatten(const program *code) {
    EACH_INSTRUCTION(code, step) {
        if (step->code == DO_LOOP) return false;
        if (is_indexed(step) &&
            (step->code == DO_STORE || pattern_moves_on(code, step->pattern, SIDE_OUTER)))
            return false;
        if (step->code == DO_STORE && !program_patterns(code)[step->pattern].dense[SIDE_OUTER])
            return false;
    }
    return true;
}

static tiling tile_pointwise(const task *work) {
    const program *code = work->code;
    const bool is_ragged = code->rank > 1 && work->sizes[code->rank - 1] % WIDEST_VECTOR != 0;
    return (tiling){.variant = is_ragged && can_flatten(code) ? CPU_FLATTENS : CPU_PLAIN,
                    .outer_step = chunk_points(work),
                    .part_length = 1};
}

static tiling tile_rows(const task *work) {
    const int64_t length = work->inner_count;
    tiling made = {.outer_step = divide_up(chunk_points(work), length), .part_length = length};
    if (work->code->partial_sum_count > 0)
        made.outer_step = divide_up(work->outer_count, work->block_count);
    if (work->code->splittable && length > 2 * PART_POINTS) made.part_length = PART_POINTS;
    if (work->code->loop_count > 1 && length <= CPU_KEPT_POINTS) made.variant = CPU_KEEPS_VALUES;
    return made;
}

static tiling tile_columns(const task *work) {
    const int64_t length = work->inner_count;
    tiling made = {.outer_step = CPU_WIDEST_COLUMNS, .part_length = length};
    if (!work->code->splittable) {
        int64_t columns = divide_up(REREAD_POINTS, length);
        // A lone scan reads nothing again, so its strips need only be enough for the threads.
        if (work->code->loop_count == 1)
            columns = max_i64(columns, work->outer_count / ENOUGH_CHUNKS);
        made.outer_step = min_i64(CPU_WIDEST_COLUMNS, round_up(columns, NARROWEST_COLUMNS));
        return made;
    }
    const int64_t parts = divide_up(ENOUGH_CHUNKS, divide_up(work->outer_count, made.outer_step));
    const int64_t worthwhile = divide_up(PART_POINTS, min_i64(work->outer_count, made.outer_step));
    made.part_length =
        min_i64(length, max_i64(divide_up(length, parts), max_i64(SHORTEST_PART, worthwhile)));
    return made;
}

tiling cpu_tile(const task *work) {
    if (work->code->schedule == SCHEDULE_ROUTINE)
        return (tiling){.outer_step = 1, .part_length = 1, .parts = 1};
    tiling made = work->code->schedule == SCHEDULE_ROWS      ? tile_rows(work)
                  : work->code->schedule == SCHEDULE_COLUMNS ? tile_columns(work)
                                                             : tile_pointwise(work);
    made.parts = divide_up(work->inner_count, made.part_length);
    return made;
}
