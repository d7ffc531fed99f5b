// Decides which element loop computes each value, and lays out those that wait in the scratch.
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/source/codegen.h"
#include "runtime/cpu/tiling.h"

// Bytes after each buffer. They hold the rest of a last partial vector, and keep buffers out of
// each other's cache sets.
enum { VECTOR_PADDING = 128 };

static bool must_spill(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    const placement *place = &g->places[index];
    if (g->w.code->schedule == SCHEDULE_COLUMNS) return holds_row_value(g, index);
    if (g->flattens) return place->runs_in == 1;
    return step->level == LEVEL_ELEMENT && (place->read_in & ~place->runs_in) &&
           !is_local_to_loop(g->w.code, index);
}

// The rows that enter a pipeline between a value's making and its last use.
static int rows_waited(const placement *place) {
    return __builtin_clz(place->runs_in) - __builtin_clz(place->read_in);
}

// Gives buffers of `points` to what needs them, and returns the bytes that takes.
static int64_t assign_spill_slots(codegen *g, int64_t points) {
    int64_t used = 0;
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        spill_slot *own = &g->spills[i];
        *own = (spill_slot){-1, -1, points * type_size(step->type) + VECTOR_PADDING, 1};
        if (must_spill(g, i)) {
            if (g->pipelines) own->depth = rows_waited(&g->places[i]);
            own->value = used;
            used += own->depth * own->pitch;
        }
        if (g->w.code->schedule == SCHEDULE_COLUMNS &&
            (is_reduction(step) || step->code == DO_SCAN)) {
            own->accumulator = used;
            used += points * 8 + VECTOR_PADDING;
        }
    }
    return used;
}

// `runs_in` is 1 for the loop that lays operands out, and 2 for the one that does the work: see
// write_flattened.
static void place_flattened(codegen *g) {
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        const bool follows_pattern = is_addressed(step) && step->operand_count == 0;
        if (step->level == LEVEL_ROW) g->places[i].runs_in = g->places[i].read_in;
        if (step->level == LEVEL_ELEMENT &&
            (!follows_pattern || program_patterns(g->w.code)[step->pattern].dense[SIDE_OUTER]))
            g->places[i].runs_in = 2;
    }
}

// A variant whose buffers do not fit gives way to the plain code.
wick_status cpu_lay_out(codegen *g, uint64_t variant) {
    const program *code = g->w.code;
    program_place(code, variant == CPU_KEEPS_VALUES ? KEEP_COMPUTED : KEEP_NOTHING, g->places);
    g->pipelines = code->schedule == SCHEDULE_ROWS && code->loop_count > 1;
    g->flattens = variant == CPU_FLATTENS;
    if (g->flattens) place_flattened(g);
    if (code->schedule != SCHEDULE_COLUMNS)
        return assign_spill_slots(g, g->flattens ? FLAT_POINTS : CPU_KEPT_POINTS) <= SCRATCH_BYTES
                   ? WICK_OK
                   : cpu_lay_out(g, CPU_PLAIN);
    for (g->column_width = CPU_WIDEST_COLUMNS; g->column_width >= 16; g->column_width /= 2)
        if (assign_spill_slots(g, g->column_width) <= SCRATCH_BYTES) return WICK_OK;
    return FAIL(WICK_LIMIT, "a kernel holds too many values");
}
