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
    EXPECT(!code->splittable || code->scan_count + code->partial_sum_count == 0,
           "a scan or partial sums cannot be split");
    EXPECT(code->scan_count == 0 || code->rank == code->outer_rank + 1,
           "a scan needs one inner axis");
    EXPECT(code->partial_sum_count == 0 || code->schedule == SCHEDULE_ROWS,
           "partial sums need rows");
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
    case DO_SCAN: return code->scan_count;
    case DO_LOOP: return code->instruction_count;
    default: return is_addressed(step) ? code->pointer_count : 1;
    }
}

static bool has_right_operand_count(const instruction *step) {
    const int count = step->operand_count;
    switch (step->code) {
    case DO_LITERAL:
    case DO_COMMON:
    case DO_PARAMETER:
    case DO_INDEX: return count == 0;
    case DO_LOAD: return count <= 1;
    case DO_STORE: return count == 1 || count == 3;
    case DO_PRIMITIVE: return count <= 3; // check_primitive has the table.
    case DO_LOOP:
    case DO_FOLD: return count == 2;
    default: return count == 1;
    }
}

static wick_status verify_operands(const program *code, int index) {
    const instruction *step = &code->instructions[index];
    EXPECT(has_right_operand_count(step), "it cannot have %d operands", step->operand_count);
    for (int i = 0; i < step->operand_count; i++) {
        const int from = step->operands[i];
        EXPECT(from < index, "operand %d is not defined before it", i);
        const instruction *source = &code->instructions[from];
        EXPECT(has_value(source), "v%d has no value", from);
        EXPECT(source->is_uniform || !step->is_uniform || is_reduction(step),
               "it is uniform, but v%d is not", from);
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
    const bool combines = is_reduction(step) || step->code == DO_FOLD || step->code == DO_SCAN ||
                          step->code == DO_PARTIAL_SUM;
    if (step->code == DO_STORE || step->code == DO_LOOP)
        EXPECT(code->instructions[step->operands[0]].type == step->type,
               "its type is not its operand's");
    if (combines || step->code == DO_LOOP)
        EXPECT(operand_type(code, step) == step->type, "its type is not its operand's");
    EXPECT((step->code != DO_INDEX && step->code != DO_LOOP) || !type_is_float(step->type),
           "an index is not an integer");
    EXPECT(!combines || step->op <= (step->code == DO_SCAN ? SCAN_LOG_ADD_EXP : WICK_MIN),
           "there is no reduction %d", step->op);
    if (!is_access(step)) return WICK_OK;
    EXPECT(step->storage < DTYPE_COUNT, "there is no dtype %d", step->storage);
    EXPECT(!is_indexed(step) || !type_is_float(code->instructions[index_operand(step)].type),
           "an index is not an integer");
    if (step->code == DO_STORE && is_indexed(step)) {
        EXPECT(code->instructions[mask_operand(step)].type == TYPE_I32, "its mask is not i32");
        EXPECT(code->schedule == SCHEDULE_POINTWISE, "an indexed store must be pointwise");
    }
    const bool may_convert = step->code == DO_LOAD && step->level == LEVEL_TASK;
    EXPECT(may_convert || type_of_dtype(step->storage) == step->type, "%s is not computed in %s",
           dtypes[step->storage].name, type_name(step->type));
    return WICK_OK;
}

// A load that is lifted out of a loop that it moves along would read one element for all.
static wick_status verify_pattern(const program *code, const instruction *step) {
    EXPECT(step->pattern < code->pattern_count, "there is no pattern %d", step->pattern);
    const pattern *moves = &program_patterns(code)[step->pattern];
    EXPECT(!step->is_uniform || moves->strides[vector_axis(code)] == STRIDE_ZERO,
           "it is uniform, but moves along the vector");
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
    if (step->code == DO_SCAN || step->code == DO_PARTIAL_SUM)
        EXPECT(step->level == LEVEL_ELEMENT, "it is outside the loop that it runs along");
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
    EXPECT(step->code <= DO_PARTIAL_SUM && step->type < TYPE_COUNT && step->level <= LEVEL_ELEMENT,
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
        if (!is_used[index] && has_value(step)) break;
        for (int i = 0; i < step->operand_count; i++) is_used[step->operands[i]] = true;
    }
    free(is_used);
    EXPECT(index < 0, "nothing uses v%d", index);
    return WICK_OK;
}

// The folds' loops that lie round an instruction, outermost first.
typedef struct open_loops {
    int depth, starts[PROGRAM_MAX_FOLD_DEPTH];
} open_loops;

static wick_status verify_in_loop(const program *code, const instruction *step, int start) {
    const instruction *loop = &code->instructions[start];
    EXPECT(step->level == loop->level && step->phase == loop->phase,
           "it has not the level and phase of its loop");
    if (step->code == DO_FOLD || step->code == DO_END_LOOP) {
        EXPECT(step->operands[0] == start, "it is not of the loop that it lies in");
        EXPECT(step->code == DO_FOLD ||
                   (step[-1].code == DO_FOLD && code->instructions + loop->slot == step),
               "the loop does not end here");
        return WICK_OK;
    }
    EXPECT(step[-1].code != DO_FOLD, "it follows a fold of its loop");
    EXPECT(is_computed(step) || step->code == DO_LOOP, "it cannot be in a loop");
    return WICK_OK;
}

// `last_readers` has, for each earlier value, the last instruction that is within its loop.
static wick_status verify_scope(const program *code, int index, open_loops *open,
                                int *last_readers) {
    const instruction *step = &code->instructions[index];
    for (int i = 0; i < step->operand_count; i++)
        EXPECT(index <= last_readers[step->operands[i]], "v%d is used outside its loop",
               step->operands[i]);
    if (open->depth > 0)
        TRY(verify_in_loop(code, step, open->starts[open->depth - 1]));
    else
        EXPECT(step->code != DO_FOLD && step->code != DO_END_LOOP, "it is in no loop");
    if (step->code == DO_LOOP) {
        EXPECT(open->depth < PROGRAM_MAX_FOLD_DEPTH, "it lies in too many loops");
        open->starts[open->depth++] = index;
    }
    const int depth = open->depth - (step->code == DO_FOLD);
    last_readers[index] = depth > 0 ? code->instructions[open->starts[depth - 1]].slot : INT32_MAX;
    open->depth -= step->code == DO_END_LOOP;
    return WICK_OK;
}

static wick_status verify_scopes(const program *code, int *last_readers) {
    open_loops open = {0};
    for (int i = 0; i < code->instruction_count; i++)
        TRY_IN(verify_scope(code, i, &open, last_readers), "v%d", i);
    EXPECT(open.depth == 0, "a loop has no end");
    return WICK_OK;
}

static wick_status verify_folds(const program *code) {
    int *last_readers = calloc(code->instruction_count, sizeof *last_readers);
    const wick_status status = last_readers ? verify_scopes(code, last_readers) : FAIL_NO_MEMORY();
    free(last_readers);
    return status;
}

static wick_status verify_routine(const program *code) {
    EXPECT((unsigned)code->routine < ROUTINE_COUNT, "there is no routine %d", code->routine);
    EXPECT(code->rank >= 1 && code->outer_rank == code->rank && code->instruction_count == 0 &&
               code->pointer_count == routine_inputs(code->routine) + 1 &&
               code->parameter_count == routine_parameters(code->routine),
           "it has not the record of %s", routine_name(code->routine));
    return WICK_OK;
}

wick_status verify_program(const program *code) {
    if (code->schedule == SCHEDULE_ROUTINE) return verify_routine(code);
    TRY(verify_loops(code));
    for (int i = 0; i < code->instruction_count; i++) TRY_IN(verify_instruction(code, i), "v%d", i);
    TRY(verify_folds(code));
    TRY(verify_stores_come_last(code));
    return verify_all_are_used(code);
}
