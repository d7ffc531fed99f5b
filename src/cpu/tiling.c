#include "cpu/tiling.h"

#include "base/numbers.h"

enum {
    CHUNK_POINTS = 1 << 15, // Tens of microseconds: long enough to stream, short enough to balance.
    NARROWEST_COLUMNS = 64,
    REREAD_POINTS = 1 << 17, // What later loops can read again from the second-level cache.
    ENOUGH_CHUNKS = 64,
    SHORTEST_PART = 64, // Rows of a column, so that partial results are a small share of the work.
};

static tiling tile_rows(const task *work) {
    const int64_t length = work->inner_count;
    tiling made = {.outer_step = divide_up(CHUNK_POINTS, length), .part_length = length};
    if (work->code->splittable && length > 2 * CHUNK_POINTS) made.part_length = CHUNK_POINTS;
    if (work->code->loop_count > 1 && length <= CPU_KEPT_POINTS) made.variant = CPU_KEEPS_VALUES;
    return made;
}

static tiling tile_columns(const task *work) {
    const int64_t length = work->inner_count;
    tiling made = {.outer_step = CPU_WIDEST_COLUMNS, .part_length = length};
    if (!work->code->splittable) {
        made.outer_step = min_i64(CPU_WIDEST_COLUMNS,
                                  round_up(divide_up(REREAD_POINTS, length), NARROWEST_COLUMNS));
        return made;
    }
    const int64_t parts = divide_up(ENOUGH_CHUNKS, divide_up(work->outer_count, made.outer_step));
    const int64_t worthwhile = divide_up(CHUNK_POINTS, min_i64(work->outer_count, made.outer_step));
    made.part_length =
        min_i64(length, max_i64(divide_up(length, parts), max_i64(SHORTEST_PART, worthwhile)));
    return made;
}

tiling cpu_tile(const wick_device *device, const task *work) {
    (void)device;
    tiling made = work->code->schedule == SCHEDULE_ROWS ? tile_rows(work)
                  : work->code->schedule == SCHEDULE_COLUMNS
                      ? tile_columns(work)
                      : (tiling){.outer_step = CHUNK_POINTS, .part_length = 1};
    made.parts = divide_up(work->inner_count, made.part_length);
    return made;
}
