#include "compiler/fuse/program.h"

#include <assert.h>
#include <string.h>

static_assert(sizeof(instruction) == 32 && sizeof(program) == 64, "programs have no padding");

size_t program_size(const program *code) {
    return sizeof *code + code->instruction_count * sizeof(instruction) +
           code->pattern_count * sizeof(pattern);
}

record_layout program_record(const program *code) {
    record_layout at = {.sizes = RECORD_HEADER_WORDS};
    at.dividers = at.sizes + code->rank;
    at.strides = at.dividers + code->rank;
    at.pointers = at.strides + code->pattern_count * code->rank;
    at.totals = at.pointers + code->pointer_count;
    at.parameters = at.totals + code->total_count * TOTAL_WORDS;
    at.words = at.parameters + code->parameter_count;
    return at;
}

bool pattern_moves_on(const program *code, int pattern, side which) {
    for (int axis = side_start(code, which); axis < side_end(code, which); axis++)
        if (program_patterns(code)[pattern].strides[axis] != STRIDE_ZERO) return true;
    return false;
}

int64_t access_bytes(const program *code, const instruction *step, const int64_t *sizes) {
    if (is_indexed(step)) return 0;
    int64_t bytes = dtypes[step->storage].size;
    for (int axis = 0; axis < code->rank; axis++)
        if (program_patterns(code)[step->pattern].strides[axis] != STRIDE_ZERO)
            bytes *= sizes[axis];
    return bytes;
}

static level level_of_pattern(const program *code, int pattern) {
    const bool per_element =
        code->schedule == SCHEDULE_POINTWISE
            ? program_patterns(code)[pattern].strides[code->rank - 1] != STRIDE_ZERO
            : pattern_moves_on(code, pattern, SIDE_INNER);
    if (per_element) return LEVEL_ELEMENT;
    return pattern_moves_on(code, pattern, SIDE_OUTER) ? LEVEL_ROW : LEVEL_TASK;
}

static bool is_uniform(const program *code, const instruction *step) {
    if (!has_value(step) || step->code == DO_SCAN) return false;
    if (step->code == DO_REDUCE) return code->schedule == SCHEDULE_ROWS;
    for (int i = 0; i < step->operand_count; i++)
        if (!code->instructions[step->operands[i]].is_uniform) return false;
    return !is_addressed(step) ||
           program_patterns(code)[step->pattern].strides[vector_axis(code)] == STRIDE_ZERO;
}

static void analyse_step(const program *code, instruction *step) {
    for (int i = 0; i < step->operand_count; i++) {
        const instruction *source = &code->instructions[step->operands[i]];
        const int ready = source->phase + is_reduction(source);
        if (ready > step->phase) step->phase = ready;
        if (source->level > step->level) step->level = source->level;
    }
    if (is_addressed(step)) {
        const level own = level_of_pattern(code, step->pattern);
        if (!is_indexed(step) || own > step->level) step->level = own;
    }
    if (is_reduction(step)) step->level = LEVEL_ROW;
    if (step->code == DO_SCAN || step->code == DO_PARTIAL_SUM) step->level = LEVEL_ELEMENT;
    if (step->code == DO_STORE && step->level != LEVEL_ELEMENT)
        step->level = code->schedule == SCHEDULE_POINTWISE ? LEVEL_ELEMENT : LEVEL_ROW;
    step->is_uniform = is_uniform(code, step);
}

// A loop runs as often, and as late, as any of its instructions must.
static void close_loop(program *code, instruction *last) {
    instruction *const first = &code->instructions[last->operands[0]];
    first->slot = last - code->instructions;
    for (const instruction *step = first; step < last; step++) {
        if (step->level > last->level) last->level = step->level;
        if (step->phase > last->phase) last->phase = step->phase;
    }
    for (instruction *step = first; step < last; step++) {
        step->level = last->level;
        step->phase = last->phase;
    }
}

void program_analyse(program *code) {
    instruction *const end = code->instructions + code->instruction_count;
    code->loop_count = 1;
    for (instruction *step = code->instructions; step < end; step++) {
        analyse_step(code, step);
        if (step->code == DO_END_LOOP) close_loop(code, step);
        const bool in_loop = is_reduction(step) || step->level == LEVEL_ELEMENT;
        if (in_loop && step->phase >= code->loop_count) code->loop_count = step->phase + 1;
    }
    // A piece of a `cat` may have its group's rows and nothing to reduce.
    code->splittable = code->reduction_count + code->total_count > 0 && code->loop_count == 1 &&
                       code->scan_count + code->partial_sum_count == 0;
    // An update waits until nothing will read the old value again.
    for (instruction *step = code->instructions; step < end; step++) {
        if (step->code != DO_STORE) continue;
        if (step->level == LEVEL_ROW)
            step->phase = code->loop_count;
        else if (step->updates)
            step->phase = code->loop_count - 1;
    }
}

// The element loops that the instructions from `first` to `last` run in: one, or a fold's loop.
static uint32_t loops_to_run_in(const program *code, keeping keep, const placement *places,
                                int first, int last) {
    const instruction *step = &code->instructions[first];
    if (is_reduction(step)) return 1U << step->phase;
    if (step->level != LEVEL_ELEMENT) return 0;
    if (!has_value(step)) return 1U << step->phase;
    uint32_t readers = 0;
    for (int i = first; i <= last; i++) readers |= places[i].read_in;
    const bool is_work = is_computed(step) || step->code == DO_LOOP || step->code == DO_SCAN;
    return keep == KEEP_ALL || (keep == KEEP_COMPUTED && is_work) ? readers & -readers : readers;
}

void program_place(const program *code, keeping keep, placement *out) {
    memset(out, 0, code->instruction_count * sizeof *out);
    for (int last = code->instruction_count - 1; last >= 0;) {
        const instruction *end = &code->instructions[last];
        const int first = end->code == DO_END_LOOP ? end->operands[0] : last;
        const uint32_t loops = loops_to_run_in(code, keep, out, first, last);
        for (; last >= first; last--) {
            const instruction *step = &code->instructions[last];
            out[last].runs_in = loops;
            for (int j = 0; j < step->operand_count; j++) out[step->operands[j]].read_in |= loops;
        }
    }
}

bool runs_in_row_code(const instruction *step, int phase) {
    return step->level == LEVEL_ROW && !is_reduction(step) && step->phase == phase;
}
