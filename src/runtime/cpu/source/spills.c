// Decides which element loop computes each value, and lays out those that wait in the scratch.
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/source/codegen.h"
#include "support/base/numbers.h"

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

// The most that a `neighbours` of vector/indexed.h takes.
static int64_t picks_bytes(const codegen *g) {
    return g->lanes * sizeof(int32_t) + max_i64(g->lanes * sizeof(int32_t), 2 * sizeof(int64_t));
}

// Loads of one pattern at the same indices share their picks. Returns the bytes in use.
static int64_t assign_picks(codegen *g, int index, int64_t used) {
    const instruction *step = step_at(g, index);
    for (int i = 0; i < index; i++) {
        if (g->spills[i].picks < 0 || step_at(g, i)->pattern != step->pattern ||
            cpu_lane_indices(g, step_at(g, i)) != cpu_lane_indices(g, step))
            continue;
        g->spills[index].picks = g->spills[i].picks;
        return used;
    }
    g->spills[index].picks = used;
    return used + CPU_WIDEST_COLUMNS / g->lanes * picks_bytes(g) + VECTOR_PADDING;
}

// Gives buffers of `points` to what needs them, and returns the bytes that takes.
static int64_t assign_spill_slots(codegen *g, uint64_t variant, int64_t points) {
    int64_t used = 0;
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        spill_slot *own = &g->spills[i];
        const bool is_column = is_kept_column(g, i);
        *own = (spill_slot){
            -1,
            -1,
            -1,
            -1,
            (is_column ? CPU_WIDEST_COLUMNS : points) * type_size(step->type) + VECTOR_PADDING,
            1};
        if (must_spill(g, i)) {
            if (g->pipelines && !is_column) own->depth = rows_waited(&g->places[i]);
            own->value = used;
            used += own->depth * own->pitch;
        }
        const int indices = step->code == DO_LOAD ? cpu_lane_indices(g, step) : -1;
        if (indices >= 0 && is_kept_column(g, indices)) used = assign_picks(g, i, used);
        if (is_affine_access(step) && !step->members && is_turned_over(variant, step->pattern)) {
            own->panel = used;
            used += CPU_PANEL_ROWS * g->panel_pitch * type_size(step->type);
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

static bool fits(codegen *g, uint64_t variant, int64_t points) {
    return assign_spill_slots(g, variant, points) <= SCRATCH_BYTES;
}

// The padding keeps a panel's rows out of each other's cache sets.
static int panel_pitch(const codegen *g) {
    return g->lanes +
           (g->w.code->schedule == SCHEDULE_ROWS ? CPU_PANEL_ROW_POINTS : CPU_PANEL_COLUMNS);
}

// A variant whose buffers do not fit gives way to the plain code.
wick_status cpu_lay_out(codegen *g, uint64_t variant) {
    const program *code = g->w.code;
    program_place(code, variant & CPU_KEEPS_VALUES ? KEEP_COMPUTED : KEEP_NOTHING, g->places);
    g->pipelines = code->schedule == SCHEDULE_ROWS && code->loop_count > 1;
    g->flattens = variant & CPU_FLATTENS;
    if (g->flattens) place_flattened(g);
    g->keeps_columns = variant & CPU_KEEPS_COLUMNS;
    g->renews_columns = variant & CPU_RENEWS_COLUMNS;
    if (g->keeps_columns) cpu_place_columns(g);
    // The plain code keeps this, since pointwise work has been shared out in tiles.
    if (variant & CPU_GOES_BY_PANELS) g->panel_pitch = panel_pitch(g);
    if (code->schedule != SCHEDULE_COLUMNS)
        return fits(g, variant, g->flattens ? FLAT_POINTS : CPU_KEPT_POINTS)
                   ? WICK_OK
                   : cpu_lay_out(g, CPU_PLAIN);
    g->column_width = variant == CPU_PLAIN ? CPU_WIDEST_COLUMNS : CPU_PANEL_COLUMNS;
    for (; g->column_width >= 16; g->column_width /= 2)
        if (fits(g, variant, g->column_width)) return WICK_OK;
    return variant == CPU_PLAIN ? FAIL(WICK_LIMIT, "a kernel holds too many values")
                                : cpu_lay_out(g, CPU_PLAIN);
}
