#include "runtime/cpu/scratch.h"
#include "runtime/cpu/source/author.h"
#include "runtime/cpu/tiling.h"

// It takes a last partial vector, and keeps buffers out of each other's cache sets.
enum { VECTOR_PADDING = 128 };

static bool needs_home(const author *a, int index) {
    const instruction *step = step_at(a, index);
    const placement *place = &a->places[index];
    if (a->w.code->schedule == SCHEDULE_COLUMNS)
        return step->level == LEVEL_ROW && step->code != DO_STORE;
    if (a->flattens) return place->runs_in == 1;
    return step->level == LEVEL_ELEMENT && (place->read_in & ~place->runs_in);
}

// The rows that enter a pipeline between a value's making and its last use.
static int rows_waited(const placement *place) {
    return __builtin_clz(place->runs_in) - __builtin_clz(place->read_in);
}

// Gives buffers of `points` to what needs them, and returns the bytes that takes.
static int64_t assign_homes(author *a, int64_t points) {
    int64_t used = 0;
    EACH_STEP(a, i) {
        const instruction *step = step_at(a, i);
        home *own = &a->homes[i];
        *own = (home){-1, -1, points * type_size(step->type) + VECTOR_PADDING, 1};
        if (needs_home(a, i)) {
            if (a->pipelines) own->depth = rows_waited(&a->places[i]);
            own->value = used, used += own->depth * own->pitch;
        }
        if (a->w.code->schedule == SCHEDULE_COLUMNS && is_reduction(step))
            own->accumulator = used, used += points * 8 + VECTOR_PADDING;
    }
    return used;
}

static void place_flattened(author *a) {
    EACH_STEP(a, i) {
        const instruction *step = step_at(a, i);
        const bool follows_pattern = is_addressed(step) && step->operand_count == 0;
        if (step->level == LEVEL_ROW) a->places[i].runs_in = a->places[i].read_in;
        if (step->level == LEVEL_ELEMENT &&
            (!follows_pattern || program_patterns(a->w.code)[step->pattern].dense[SIDE_OUTER]))
            a->places[i].runs_in = 2;
    }
}

// A variant whose buffers do not fit gives way to the plain code.
wick_status cpu_lay_out(author *a, uint64_t variant) {
    const program *code = a->w.code;
    program_place(code, variant == CPU_KEEPS_VALUES ? KEEP_COMPUTED : KEEP_NOTHING, a->places);
    a->pipelines = code->schedule == SCHEDULE_ROWS && code->loop_count > 1;
    a->flattens = variant == CPU_FLATTENS;
    if (a->flattens) place_flattened(a);
    if (code->schedule != SCHEDULE_COLUMNS)
        return assign_homes(a, a->flattens ? FLAT_POINTS : CPU_KEPT_POINTS) <= SCRATCH_BYTES
                   ? WICK_OK
                   : cpu_lay_out(a, CPU_PLAIN);
    for (a->column_width = CPU_WIDEST_COLUMNS; a->column_width >= 16; a->column_width /= 2)
        if (assign_homes(a, a->column_width) <= SCRATCH_BYTES) return WICK_OK;
    return FAIL(WICK_LIMIT, "a kernel holds too many values");
}
