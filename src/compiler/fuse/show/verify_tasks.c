// Each task gives its program what that needs, and the tasks are in order. What they do to memory
// is for verify_memory.c.
#include "compiler/fuse/show/rules.h"
#include "compiler/fuse/show/verify.h"

#include <inttypes.h>

static wick_status verify_scalar_step(const signature *call, const plan *made, size_t index) {
    const scalar_step *step = &made->scalars[index];
    EXPECT(step->kind <= EXPR_PRIMITIVE && (unsigned)step->type < TYPE_COUNT,
           "the host cannot compute it");
    if (step->kind == EXPR_SCALAR)
        EXPECT((size_t)step->operands[0] < call->graph->input_count, "there is no input %d",
               step->operands[0]);
    EXPECT(step->kind != EXPR_POSITION || made->reads_position,
           "the plan does not say that it reads the position");
    if (step->kind != EXPR_PRIMITIVE) return WICK_OK;
    const int arity = (unsigned)step->op < PRIM_COUNT ? primitive_arity(step->op) : 0;
    compute_type types[3];
    for (int i = 0; i < arity; i++) {
        EXPECT((size_t)step->operands[i] < index, "operand %d is not defined before it", i);
        types[i] = made->scalars[step->operands[i]].type;
    }
    return check_primitive(step->op, types, arity, step->type);
}

static wick_status verify_sizes(const task *work) {
    int64_t counts[] = {[SIDE_OUTER] = 1, [SIDE_INNER] = 1};
    for (int axis = 0; axis < work->code->rank; axis++) {
        int64_t *count = &counts[axis < work->code->outer_rank ? SIDE_OUTER : SIDE_INNER];
        EXPECT(work->sizes[axis] >= 1 && !__builtin_mul_overflow(*count, work->sizes[axis], count),
               "axis %d has the size %" PRId64, axis, work->sizes[axis]);
    }
    EXPECT(work->outer_count == counts[SIDE_OUTER] && work->inner_count == counts[SIDE_INNER],
           "its counts of points are not the products of its sizes");
    return WICK_OK;
}

// A kernel has some strides built in, and ignores those of the task.
static wick_status verify_strides(const task *work, int index) {
    const program *code = work->code;
    const pattern *built_in = &program_patterns(code)[index];
    int64_t dense_strides[] = {[SIDE_OUTER] = 1, [SIDE_INNER] = 1};
    for (int axis = code->rank - 1; axis >= 0; axis--) {
        const side which = axis < code->outer_rank ? SIDE_OUTER : SIDE_INNER;
        const int64_t stride = work->strides[index * code->rank + axis];
        const stride_kind kind = built_in->strides[axis];
        EXPECT((kind == STRIDE_GIVEN || stride == (kind == STRIDE_ONE)) &&
                   (!built_in->dense[which] || stride == dense_strides[which]),
               "pattern %d cannot have the stride %" PRId64 " on axis %d", index, stride, axis);
        dense_strides[which] *= work->sizes[axis];
    }
    return WICK_OK;
}

// A kernel moves the members as one run of memory, from the first one's pointer.
static wick_status verify_interleaving(const task *work, const instruction *step) {
    const program *code = work->code;
    const address *own = &work->pointers[step->slot];
    const address *first = &work->pointers[code->instructions[step->first_member].slot];
    EXPECT(own->space == first->space && own->index == first->index &&
               own->offset == first->offset + step->member * dtypes[step->storage].size &&
               work->strides[step->pattern * code->rank + vector_axis(code)] == step->members,
           "it is not interleaved with v%d in memory", step->first_member);
    return WICK_OK;
}

static wick_status verify_slot(const plan *made, const task *work, const instruction *step) {
    if (step->code == DO_COMMON || step->code == DO_PARAMETER) {
        const int index = (step->code == DO_COMMON ? work->common : work->parameters)[step->slot];
        EXPECT((size_t)index < made->task_scalar_count, "the host does not compute s%d", index);
        EXPECT(made->scalars[index].type == step->type, "its type is not that of s%d", index);
    } else if (step->code == DO_TOTAL) {
        const int index = work->totals[step->slot];
        EXPECT((size_t)index < made->total_count, "there is no total%d", index);
        EXPECT(made->totals[index].reduction == step->op &&
                   made->totals[index].type == type_widened(step->type),
               "its type or reduction is not that of total%d", index);
    }
    return step->members ? verify_interleaving(work, step) : WICK_OK;
}

static wick_status verify_task(const plan *made, const task *work) {
    const program *code = work->code;
    TRY_IN(verify_program(code), "its program");
    EXPECT(work == made->tasks || work[-1].stage <= work->stage, "it follows a later stage");
    TRY(verify_sizes(work));
    for (int i = 0; i < code->pattern_count; i++) TRY(verify_strides(work, i));
    for (int i = 0; i < code->instruction_count; i++)
        TRY_IN(verify_slot(made, work, &code->instructions[i]), "v%d", i);
    return WICK_OK;
}

wick_status verify_tasks(const signature *call, const plan *made) {
    for (size_t i = 0; i < made->scalar_count; i++)
        TRY_IN(verify_scalar_step(call, made, i), "s%zu", i);
    for (size_t i = 0; i < made->requirement_count; i++)
        EXPECT((size_t)made->requirements[i].step < made->scalar_count,
               "requirement %zu is not of a number that the host has", i);
    for (size_t i = 0; i < made->task_count; i++)
        TRY_IN(verify_task(made, &made->tasks[i]), "task %zu", i);
    return verify_memory_use(call, made);
}
