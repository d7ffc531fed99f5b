// What the code generators and the interpreter take for granted: that slots and operands exist,
// that types agree, and that each value is ready where it is used.
#include "compiler/fuse/show/rules.h"
#include "compiler/fuse/show/verify.h"

#include <stdlib.h>

static wick_status verify_loops(const program *code) {
    EXPECT((unsigned)code->schedule <= SCHEDULE_COLUMNS, "there is no schedule %d", code->schedule);
    EXPECT(code->outer_rank >= 1 && code->outer_rank <= code->rank &&
               code->rank <= PROGRAM_MAX_AXES,
           "it keeps %d of %d axes", code->outer_rank, code->rank);
    const bool is_pointwise = code->schedule == SCHEDULE_POINTWISE;
    EXPECT(is_pointwise == (code->outer_rank == code->rank),
           "it must be pointwise just if it keeps every axis");
    EXPECT(code->loop_count >= 1 && code->loop_count <= (is_pointwise ? 1 : PROGRAM_MAX_LOOPS),
           "it has %d loops", code->loop_count);
    EXPECT(!code->splittable || (!is_pointwise && code->loop_count == 1),
           "only a reduction in one loop can be split");
    EXPECT(code->common_count <= PROGRAM_MAX_COMMON, "it has %d common scalars",
           code->common_count);
    EXPECT(code->instruction_count >= 1 && code->instruction_count <= UINT16_MAX,
           "it has %d instructions", code->instruction_count);
    return WICK_OK;
}

// How many slots there are of the kind that it uses.
static int slot_count(const program *code, const instruction *step) {
    switch (step->code) {
    case DO_COMMON: return code->common_count;
    case DO_PARAMETER: return code->parameter_count;
    case DO_REDUCE: return code->reduction_count;
    case DO_TOTAL: return code->total_count;
    default: return is_addressed(step) ? code->pointer_count : 1;
    }
}

static wick_status verify_operands(const program *code, int index) {
    const instruction *step = &code->instructions[index];
    const int wanted = step->code == DO_STORE || is_reduction(step) || is_indexed(step);
    EXPECT(step->code == DO_PRIMITIVE ? step->operand_count <= 3 : step->operand_count == wanted,
           "it cannot have %d operands", step->operand_count);
    for (int i = 0; i < step->operand_count; i++) {
        const int from = step->operands[i];
        EXPECT(from < index, "operand %d is not defined before it", i);
        const instruction *source = &code->instructions[from];
        EXPECT(source->code != DO_STORE && source->code != DO_TOTAL, "v%d has no value", from);
        EXPECT(source->phase + is_reduction(source) <= step->phase, "v%d is not ready in phase %d",
               from, step->phase);
        EXPECT(source->level <= step->level || is_reduction(step),
               "v%d changes more often than it does", from);
    }
    return WICK_OK;
}

static wick_status verify_types(const program *code, const instruction *step) {
    if (step->code == DO_PRIMITIVE) {
        compute_type types[3];
        for (int i = 0; i < step->operand_count; i++)
            types[i] = code->instructions[step->operands[i]].type;
        return check_primitive(step->op, types, step->operand_count, step->type);
    }
    if (step->code == DO_STORE || is_reduction(step))
        EXPECT(code->instructions[step->operands[0]].type == step->type,
               "its type is not its operand's");
    EXPECT(step->code != DO_INDEX || step->type == TYPE_I64, "an index is not i64");
    EXPECT(!is_reduction(step) || step->op <= WICK_MIN, "there is no reduction %d", step->op);
    if (!is_access(step)) return WICK_OK;
    EXPECT(step->storage < DTYPE_COUNT, "there is no dtype %d", step->storage);
    EXPECT(!is_indexed(step) || operand_type(code, step) == TYPE_I64, "an index is not i64");
    const bool may_convert = step->code == DO_LOAD && step->level == LEVEL_TASK;
    EXPECT(may_convert || type_of_dtype(step->storage) == step->type, "%s is not computed in %s",
           dtypes[step->storage].name, type_name(step->type));
    return WICK_OK;
}

// A load that is lifted out of a loop that it moves along would read one element for all.
static wick_status verify_pattern(const program *code, const instruction *step) {
    EXPECT(step->pattern < code->pattern_count, "there is no pattern %d", step->pattern);
    const pattern *moves = &program_patterns(code)[step->pattern];
    EXPECT(!is_indexed(step) || (!pattern_moves_on(code, step->pattern, SIDE_OUTER) &&
                                 !pattern_moves_on(code, step->pattern, SIDE_INNER)),
           "it has both a computed index and strides");
    const int first_in_row =
        code->schedule == SCHEDULE_POINTWISE ? code->rank - 1 : code->outer_rank;
    for (int axis = 0; axis < code->rank; axis++)
        EXPECT(moves->strides[axis] == STRIDE_ZERO ||
                   step->level >= (axis < first_in_row ? LEVEL_ROW : LEVEL_ELEMENT),
               "it moves along axis %d, but is outside that loop", axis);
    return WICK_OK;
}

static wick_status verify_phase(const program *code, const instruction *step) {
    const bool is_in_loop = is_reduction(step) || step->level == LEVEL_ELEMENT;
    const int last = step->level == LEVEL_TASK ? 0 : code->loop_count - is_in_loop;
    EXPECT(step->phase <= last, "there is no phase %d at its level", step->phase);
    if (is_reduction(step))
        EXPECT(code->schedule != SCHEDULE_POINTWISE && step->level == LEVEL_ROW,
               "a reduction needs rows");
    if (step->code != DO_STORE) return WICK_OK;
    EXPECT(step->level != LEVEL_TASK, "a store is outside the loops");
    // A later loop may load the old value again.
    EXPECT(!step->updates || step->phase == last, "an update comes before the last phase");
    return WICK_OK;
}

static wick_status verify_interleaving(const program *code, const instruction *step) {
    EXPECT(is_affine_access(step) && step->level == LEVEL_ELEMENT, "it cannot be interleaved");
    EXPECT(step->member < step->members && step->members <= PROGRAM_MAX_MEMBERS,
           "it is %d of %d interleaved", step->member + 1, step->members);
    EXPECT(step->first_member < code->instruction_count, "there is no v%d", step->first_member);
    const instruction *first = &code->instructions[step->first_member];
    EXPECT(first->member == 0 && first->members == step->members && first->code == step->code &&
               first->storage == step->storage && first->pattern == step->pattern &&
               first->phase == step->phase,
           "it cannot be interleaved with v%d", step->first_member);
    return WICK_OK;
}

static wick_status verify_instruction(const program *code, int index) {
    const instruction *step = &code->instructions[index];
    EXPECT(step->code <= DO_TOTAL && step->type < TYPE_COUNT && step->level <= LEVEL_ELEMENT,
           "there is no such code, type or level");
    EXPECT(step->slot < slot_count(code, step), "there is no slot %d", step->slot);
    TRY(verify_operands(code, index));
    TRY(verify_types(code, step));
    if (is_addressed(step)) TRY(verify_pattern(code, step));
    if (step->members) TRY(verify_interleaving(code, step));
    return verify_phase(code, step);
}

// An update is only safe if the old value has been loaded by then.
static wick_status verify_stores_come_last(const program *code) {
    for (int i = 1; i < code->instruction_count; i++)
        EXPECT(code->instructions[i].code == DO_STORE || code->instructions[i - 1].code != DO_STORE,
               "v%d follows a store", i);
    return WICK_OK;
}

// A value that nothing uses is in no loop, so the work that it stands for would be lost.
static wick_status verify_all_are_used(const program *code) {
    bool *is_used = calloc(code->instruction_count, sizeof *is_used);
    if (!is_used) return FAIL_NO_MEMORY();
    int index = code->instruction_count - 1;
    for (; index >= 0; index--) {
        const instruction *step = &code->instructions[index];
        if (!is_used[index] && step->code != DO_STORE && step->code != DO_TOTAL) break;
        for (int i = 0; i < step->operand_count; i++) is_used[step->operands[i]] = true;
    }
    free(is_used);
    EXPECT(index < 0, "nothing uses v%d", index);
    return WICK_OK;
}

wick_status verify_program(const program *code) {
    TRY(verify_loops(code));
    for (int i = 0; i < code->instruction_count; i++) TRY_IN(verify_instruction(code, i), "v%d", i);
    TRY(verify_stores_come_last(code));
    return verify_all_are_used(code);
}
