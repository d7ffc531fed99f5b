// Orders a block's code in waves. Between two waves come the steps that take whole vectors, or all
// of a thread's vectors at once: loads at one index, folds' loops and scans. So in a chain of
// dependent loads, each link is in flight for all the vectors together.
#include "runtime/cuda/source/codegen.h"

#include "support/base/numbers.h"

bool cuda_is_in_block(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    if (g->roles[index].loop != g->loop) return false;
    if (g->loop != NO_LOOP) return true;
    if (g->region.kind == REGION_TASK) return step->level == LEVEL_TASK;
    if (schedule_of(g) == SCHEDULE_POINTWISE) return step->level != LEVEL_TASK;
    if (g->region.kind == REGION_ROW) return runs_in_row_code(step, g->region.phase);
    return g->places[index].runs_in >> g->region.phase & 1;
}

bool cuda_ends_wave(const codegen *g, const instruction *step) {
    return step->code == DO_LOOP || step->code == DO_END_LOOP || step->code == DO_SCAN ||
           (step->code == DO_LOAD && cuda_has_one_index(g, step));
}

bool cuda_runs_once(const codegen *g, const instruction *step) {
    const bool has_lanes =
        step->code == DO_STORE || step->code == DO_PARTIAL_SUM || is_reduction(step);
    return g->has_waves && !has_lanes && cuda_lanes(g, step) == 1;
}

void cuda_find_roles(codegen *g) {
    int loop = NO_LOOP;
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        g->roles[i].loop = loop;
        g->has_waves |= is_indexed(step) || step->code == DO_LOOP || step->code == DO_SCAN;
        if (step->code == DO_LOOP) loop = i;
        if (step->code == DO_END_LOOP) loop = g->roles[loop].loop;
    }
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        g->roles[i].outlives_its_step =
            cuda_runs_once(g, step) || cuda_ends_wave(g, step) || step->code == DO_FOLD;
        if (step->code == DO_LOOP) cuda_plan_loop(g, i);
    }
}

// The block's step that the instruction is, or whose loop it lies in. Or -1 if there is none.
static int step_in_block(const codegen *g, int index) {
    while (index != NO_LOOP && g->roles[index].loop != g->loop) index = g->roles[index].loop;
    return index != NO_LOOP && cuda_is_in_block(g, index) ? index : -1;
}

// Calls `visit` for each operand of instruction `index` that another of the block's steps gives.
static void visit_operands(codegen *g, int index,
                           void (*visit)(codegen *, int reader, int source)) {
    const instruction *step = step_at(g, index);
    const int reader = step_in_block(g, index);
    for (int i = 0; i < step->operand_count && reader >= 0; i++) {
        const int source = step_in_block(g, step->operands[i]);
        if (source >= 0 && source != reader) visit(g, reader, source);
    }
}

static int ready_in(const codegen *g, int index) {
    return g->roles[index].wave + cuda_ends_wave(g, step_at(g, index));
}

static void wait_for_source(codegen *g, int reader, int source) {
    g->roles[reader].wave = (int)max_i64(g->roles[reader].wave, ready_in(g, source));
}

// What is worked out for each lane waits until it is needed, since it takes many registers.
static bool waits_until_needed(const codegen *g, int index) {
    return !cuda_ends_wave(g, step_at(g, index)) && !cuda_runs_once(g, step_at(g, index));
}

static void come_before_reader(codegen *g, int reader, int source) {
    if (waits_until_needed(g, source))
        g->roles[source].wave = (int)min_i64(g->roles[source].wave, g->roles[reader].wave);
}

static void keep_for_reader(codegen *g, int reader, int source) {
    const instruction *step = step_at(g, reader);
    const bool is_address = step->code == DO_STORE && is_indexed(step) &&
                            (source == index_operand(step) || source == mask_operand(step));
    g->roles[source].outlives_its_step |=
        is_address || cuda_ends_wave(g, step) || g->roles[source].wave != g->roles[reader].wave;
}

int cuda_order_waves(codegen *g) {
    if (!g->has_waves) return 0;
    int last = 0;
    EACH_IN_BLOCK(g, i) g->roles[i].wave = 0;
    EACH_STEP(g, i) visit_operands(g, i, wait_for_source);
    EACH_IN_BLOCK(g, i) last = (int)max_i64(last, ready_in(g, i));
    EACH_IN_BLOCK(g, i) if (waits_until_needed(g, i)) g->roles[i].wave = last;
    for (int i = g->w.code->instruction_count; i-- > 0;) visit_operands(g, i, come_before_reader);
    EACH_STEP(g, i) visit_operands(g, i, keep_for_reader);
    return last;
}
