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
    FEWEST_KEPT_ROWS = 8, // To a chunk, which works its columns out for itself.
    SHORTEST_PANEL_SIDE = 4,
    TILE_ROWS = 4 * CPU_PANEL_ROWS,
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

// The axis that strips are taken along, one after another.
static int cross_axis(const program *code) {
    if (code->schedule == SCHEDULE_POINTWISE) return code->rank - 2;
    return code->schedule == SCHEDULE_ROWS ? code->outer_rank - 1 : code->rank - 1;
}

// The stride across the strips, if it is the shorter of the two, and otherwise 0.
static int64_t transposed_stride(const task *work, const instruction *step) {
    const program *code = work->code;
    if (!is_affine_access(step) || step->level != LEVEL_ELEMENT || step->members ||
        cross_axis(code) < 0)
        return 0;
    const int64_t *strides = work->strides + step->pattern * code->rank;
    const int64_t across = strides[cross_axis(code)];
    return abs_i64(across) < abs_i64(strides[vector_axis(code)]) ? across : 0;
}

static bool has_transposed_access(const task *work) {
    EACH_INSTRUCTION(work->code, step) if (transposed_stride(work, step) != 0) return true;
    return false;
}

// The variant's bits for transposed operands. Only those that are contiguous can be turned over.
static uint64_t panel_bits(const task *work) {
    const program *code = work->code;
    if (!has_transposed_access(work) || work->sizes[cross_axis(code)] < SHORTEST_PANEL_SIDE ||
        work->sizes[vector_axis(code)] < SHORTEST_PANEL_SIDE)
        return 0;
    uint64_t bits = CPU_GOES_BY_PANELS;
    EACH_INSTRUCTION(code, step)
    if (transposed_stride(work, step) == 1 && step->pattern + CPU_FIRST_PANEL_BIT < 64)
        bits |= (uint64_t)1 << (step->pattern + CPU_FIRST_PANEL_BIT);
    const bool only_tiles = bits == CPU_GOES_BY_PANELS;
    return only_tiles && code->schedule != SCHEDULE_POINTWISE ? 0 : bits;
}

// Tiles let a transposed operand use all of each cache line while it is still there.
static tiling tile_transposed(const task *work, uint64_t panels) {
    const int64_t width = work->sizes[work->code->rank - 1];
    const int64_t columns =
        round_up(divide_up(width, divide_up(width, CPU_PANEL_COLUMNS)), 2 * WIDEST_VECTOR);
    const int64_t rows =
        round_up(divide_up(chunk_points(work), min_i64(columns, width)), TILE_ROWS);
    return (tiling){.variant = panels,
                    .outer_step = rows * width,
                    .part_length = columns,
                    .parts = divide_up(width, columns)};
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

bool is_column_source(const program *code, const instruction *step, bool renews) {
    if (!is_addressed(step) || step->operand_count > 0) return false;
    for (int axis = renews ? code->rank - 2 : 0; axis < code->rank - 1; axis++)
        if (program_patterns(code)[step->pattern].strides[axis] != STRIDE_ZERO) return false;
    return true;
}

// The primitives that read nothing but sources of columns and the task's own values.
static int count_column_work(const program *code, bool renews) {
    int count = 0;
    EACH_INSTRUCTION(code, step) {
        bool is_alike = step->code == DO_PRIMITIVE && step->level == LEVEL_ELEMENT;
        for (int i = 0; i < step->operand_count; i++) {
            const instruction *source = &code->instructions[step->operands[i]];
            is_alike &= source->level == LEVEL_TASK || is_column_source(code, source, renews);
        }
        count += is_alike;
    }
    return count;
}

// The variant's bits for kept columns.
static uint64_t column_bits(const task *work) {
    const program *code = work->code;
    const int64_t width = work->sizes[code->rank - 1];
    if (width > CPU_WIDEST_COLUMNS ||
        work->outer_count * work->inner_count < FEWEST_KEPT_ROWS * width)
        return 0;
    const int lasting = count_column_work(code, false);
    if (code->schedule == SCHEDULE_POINTWISE && work->sizes[code->rank - 2] >= FEWEST_KEPT_ROWS &&
        count_column_work(code, true) > lasting)
        return CPU_KEEPS_COLUMNS | CPU_RENEWS_COLUMNS;
    return lasting > 0 ? CPU_KEEPS_COLUMNS : 0;
}

static tiling tile_pointwise(const task *work) {
    const uint64_t panels = panel_bits(work);
    if (panels) return tile_transposed(work, panels);
    const program *code = work->code;
    const int64_t width = work->sizes[code->rank - 1];
    tiling made = {.outer_step = chunk_points(work), .part_length = 1, .parts = 1};
    const bool is_ragged = code->rank > 1 && width % WIDEST_VECTOR != 0;
    made.variant = is_ragged && can_flatten(code) ? CPU_FLATTENS : column_bits(work);
    if (made.variant & CPU_KEEPS_COLUMNS)
        made.outer_step = max_i64(made.outer_step / width, FEWEST_KEPT_ROWS) * width;
    return made;
}

static tiling tile_along_rows(const task *work) {
    const int64_t length = work->inner_count;
    tiling made = {.outer_step = divide_up(chunk_points(work), length), .part_length = length};
    if (work->code->splittable && length > 2 * PART_POINTS) made.part_length = PART_POINTS;
    if (work->code->loop_count > 1 && length <= CPU_KEPT_POINTS) made.variant = CPU_KEEPS_VALUES;
    made.variant |= column_bits(work);
    if (length <= CPU_PANEL_ROW_POINTS) made.variant |= panel_bits(work);
    if (made.variant & CPU_GOES_BY_PANELS)
        made.outer_step = round_up(made.outer_step, CPU_PANEL_ROWS);
    if (work->code->partial_sum_count > 0)
        made.outer_step = divide_up(work->outer_count, work->block_count);
    return made;
}

static tiling tile_down_columns(const task *work) {
    const int64_t length = work->inner_count;
    tiling made = {
        .variant = panel_bits(work), .outer_step = CPU_WIDEST_COLUMNS, .part_length = length};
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
    if (work->code->schedule == SCHEDULE_POINTWISE) return tile_pointwise(work);
    tiling made =
        work->code->schedule == SCHEDULE_ROWS ? tile_along_rows(work) : tile_down_columns(work);
    made.parts = divide_up(work->inner_count, made.part_length);
    return made;
}
