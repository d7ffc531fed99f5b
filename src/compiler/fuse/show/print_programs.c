// Instruction N is called vN, as it is in generated kernels. Instructions are listed in the order
// that they run, and one that several loops need is listed in the first.
#include "compiler/fuse/render.h"
#include "compiler/fuse/show/notation.h"
#include "compiler/fuse/show/print.h"

#include <stdlib.h>
#include <string.h>

static void print_literal(text *out, const instruction *step) {
    host_value value = {.integer = (int64_t)step->bits};
    if (step->type == TYPE_I32) value.integer = (int32_t)step->bits;
    if (step->type == TYPE_F32) {
        const uint32_t bits = (uint32_t)step->bits;
        float narrow;
        memcpy(&narrow, &bits, sizeof narrow);
        value.real = narrow;
    }
    print_number(out, step->type, value);
}

// "p0[?*i + r]", where ? is a stride that the task gives. A side that is dense has its flat index.
static void print_place(text *out, const program *code, const instruction *step) {
    const pattern *moves = &program_patterns(code)[step->pattern];
    const nest loops = {.rank = code->rank, .kept_rank = code->outer_rank};
    int terms = 0;
    text_print(out, "p%d[", step->slot);
    for (side which = SIDE_OUTER; which <= SIDE_INNER; which++) {
        const int start = side_start(code, which), end = side_end(code, which);
        if (moves->dense[which] && start < end) {
            text_print(out, "%s%s", terms++ ? " + " : "", which == SIDE_OUTER ? "i" : "r");
            continue;
        }
        for (int axis = start; axis < end; axis++) {
            if (moves->strides[axis] == STRIDE_ZERO) continue;
            text_print(out, "%s%s", terms++ ? " + " : "",
                       moves->strides[axis] == STRIDE_GIVEN ? "?*" : "");
            print_axis(out, loops, axis);
        }
    }
    if (is_indexed(step)) text_print(out, "%sv%d", terms++ ? " + " : "", index_operand(step));
    text_print(out, terms ? "]" : "0]");
}

static void print_access(text *out, const program *code, const instruction *step) {
    print_place(out, code, step);
    if (step->storage != dtype_of_type(step->type))
        text_print(out, " as %s", dtypes[step->storage].name);
    if (step->code == DO_STORE && is_indexed(step))
        text_print(out, ", where v%d", mask_operand(step));
    if (step->updates) text_print(out, ", in place");
    if (step->members) text_print(out, ", %d of %d interleaved", step->member + 1, step->members);
}

static void print_call(text *out, const instruction *step) {
    text_print(out, "%s(", primitive_name(step->op));
    for (int i = 0; i < step->operand_count; i++)
        text_print(out, "%sv%d", i ? ", " : "", step->operands[i]);
    text_print(out, ")");
}

static void print_instruction(text *out, const program *code, int index, int depth) {
    const instruction *step = &code->instructions[index];
    text_print(out, "%*s", 4 + 2 * depth, "");
    if (step->code == DO_LOOP) text_print(out, "for ");
    if (has_value(step)) text_print(out, "v%d: %s = ", index, type_name(step->type));
    switch ((instruction_code)step->code) {
    case DO_LITERAL: print_literal(out, step); break;
    case DO_COMMON: text_print(out, "common%d", step->slot); break;
    case DO_PARAMETER: text_print(out, "parameter%d", step->slot); break;
    case DO_PRIMITIVE: print_call(out, step); break;
    case DO_INDEX:
        text_print(out, "index ");
        print_place(out, code, step);
        break;
    case DO_LOAD:
        text_print(out, "load ");
        print_access(out, code, step);
        break;
    case DO_STORE:
        text_print(out, "store v%d in ", step->operands[0]);
        print_access(out, code, step);
        break;
    case DO_REDUCE:
        text_print(out, "%s of v%d", reduction_name(step->op), step->operands[0]);
        break;
    case DO_TOTAL:
        text_print(out, "share%d = %s of v%d", step->slot, reduction_name(step->op),
                   step->operands[0]);
        break;
    case DO_LOOP:
        text_print(out, "v%d up to v%d%s:", step->operands[0], step->operands[1],
                   step->is_uniform ? "" : ", lane by lane");
        break;
    case DO_FOLD:
        text_print(out, "%s of v%d over v%d", reduction_name(step->op), step->operands[1],
                   step->operands[0]);
        break;
    case DO_END_LOOP: text_print(out, "end of v%d", step->operands[0]); break;
    case DO_SCAN:
        text_print(out, "running %s of v%d", reduction_name(step->op), step->operands[0]);
        break;
    case DO_PARTIAL_SUM:
        text_print(out, "add v%d to its block's ", step->operands[0]);
        print_place(out, code, step);
        break;
    }
    text_print(out, "\n");
}

// The part of the program that is at this level and phase, if there is any.
static void print_block(text *out, const program *code, const placement *places, level wanted,
                        int phase) {
    static const char *const headings[] = {
        [LEVEL_TASK] = "once", [LEVEL_ROW] = "each row", [LEVEL_ELEMENT] = "each element"};
    bool has_heading = false;
    int depth = 0;
    for (int i = 0; i < code->instruction_count; i++) {
        const instruction *step = &code->instructions[i];
        const bool belongs = wanted == LEVEL_TASK  ? step->level == LEVEL_TASK
                             : wanted == LEVEL_ROW ? runs_in_row_code(step, phase)
                                                   : places[i].runs_in == 1U << phase;
        if (!belongs) continue;
        if (!has_heading) text_print(out, "  %s:\n", headings[wanted]);
        has_heading = true;
        depth -= step->code == DO_END_LOOP;
        print_instruction(out, code, i, depth);
        depth += step->code == DO_LOOP;
    }
}

static void print_program(text *out, const program *code, int number) {
    static const char *const schedules[] = {[SCHEDULE_POINTWISE] = "pointwise",
                                            [SCHEDULE_ROWS] = "reduces rows",
                                            [SCHEDULE_COLUMNS] = "reduces columns"};
    if (code->schedule == SCHEDULE_ROUTINE)
        return text_print(out, "program %d, the routine %s\n", number, routine_name(code->routine));
    placement *places = calloc(code->instruction_count + 1, sizeof *places);
    out->failed |= !places;
    if (!places) return;
    program_place(code, KEEP_ALL, places);
    text_print(out, "program %d, %s%s:\n", number, schedules[code->schedule],
               code->splittable ? ", splittable" : "");
    print_block(out, code, places, LEVEL_TASK, 0);
    for (int phase = 0; phase <= code->loop_count; phase++) {
        print_block(out, code, places, LEVEL_ROW, phase);
        print_block(out, code, places, LEVEL_ELEMENT, phase);
    }
    free(places);
}

void print_programs(text *out, const plan *made) {
    int *numbers = number_programs(out, made);
    int printed = 0;
    for (size_t i = 0; numbers && i < made->task_count; i++)
        if (numbers[i] == printed) print_program(out, made->tasks[i].code, printed++);
    free(numbers);
}
