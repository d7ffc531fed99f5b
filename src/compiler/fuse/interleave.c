// An operand whose fastest axis is short, such as pixels of three channels, has gaps between the
// lanes of a vector. With that axis unrolled, a few accesses interleave to fill each other's gaps,
// and a target can move whole vectors and take them apart in registers.
#include "compiler/fuse/fusion.h"
#include "support/base/numbers.h"

enum { MOST_STEPS = 512 };

bool can_interleave(const target_description *on, schedule kind, int64_t members) {
    if (on->has_cheap_shuffles) return members >= 2 && members <= PROGRAM_MAX_MEMBERS;
    return on->widens_vectors && kind == SCHEDULE_POINTWISE && (members == 2 || members == 4);
}

static void remove_kept_axis(axis_order *order, int axis) {
    order->axes[axis].size = 1;
    if (order->outer_rank == 1) return;
    order->rank--;
    order->outer_rank--;
    for (; axis < order->rank; axis++) order->axes[axis] = order->axes[axis + 1];
}

// Each step that depends on the axis becomes one for each of its points, side by side.
static void unroll(arena *memory, body *code, axis_order *order, int axis) {
    struct body_step *steps = NULL;
    size_t count = 0;
    int *first = ARENA_NEW(memory, int, code->count);
    bool *varies = ARENA_NEW(memory, bool, code->count);
    for (size_t i = 0; i < code->count; i++) {
        const struct body_step *old = &code->steps[i];
        const instruction *step = &old->instruction;
        const int64_t stride = old->map ? ordered_stride(order, old->map, axis) : 0;
        varies[i] = stride != 0;
        for (int j = 0; j < step->operand_count; j++) varies[i] |= varies[step->operands[j]];
        first[i] = (int)count;
        for (int point = 0; point < (varies[i] ? order->axes[axis].size : 1); point++) {
            struct body_step copy = *old;
            copy.address.offset +=
                point * stride * (is_access(step) ? dtypes[step->storage].size : 1);
            for (int j = 0; j < step->operand_count; j++)
                copy.instruction.operands[j] =
                    first[step->operands[j]] + point * varies[step->operands[j]];
            *ARENA_PUSH(memory, steps, count) = copy;
        }
    }
    code->steps = steps;
    code->count = count;
    remove_kept_axis(order, axis);
}

static int kept_axis_of_stride(const axis_order *order, const index_map *map, int64_t stride) {
    for (int axis = 0; axis < order->outer_rank; axis++)
        if (order->axes[axis].size > 1 && ordered_stride(order, map, axis) == stride) return axis;
    return -1;
}

// A loop's instructions must stay together, and the others have no place for a short axis.
static bool can_unroll(const body *code) {
    for (const struct body_step *step = code->steps; step < code->steps + code->count; step++) {
        const instruction *own = &step->instruction;
        if (own->code == DO_LOOP || own->code == DO_PARTIAL_SUM ||
            (own->code == DO_STORE && is_indexed(own)))
            return false;
    }
    return true;
}

void unroll_short_axes(fusion *f, body *code, axis_order *order, const struct body_step *access) {
    const index_map *map = is_indexed(&access->instruction) ? NULL : access->map;
    const int vector = (order->schedule == SCHEDULE_ROWS ? order->rank : order->outer_rank) - 1;
    const int64_t members = map ? ordered_stride(order, map, vector) : 0;
    if (!can_interleave(f->call->target, order->schedule, members) ||
        order->axes[vector].size < f->call->target->lanes || code->count * members > MOST_STEPS ||
        !can_unroll(code))
        return;
    int64_t filled = 1;
    for (int axis; filled < members && (axis = kept_axis_of_stride(order, map, filled)) >= 0;)
        filled *= order->axes[axis].size;
    for (int64_t stride = 1; filled == members && stride < members;) {
        const int axis = kept_axis_of_stride(order, map, stride);
        stride *= order->axes[axis].size;
        unroll(&f->scratch, code, order, axis);
    }
}

// The access that is just like `first`, but `member` elements on. -1 if there is none.
static int find_member(const program *code, const task *numbers, const instruction *first,
                       int member) {
    const address *start = &numbers->pointers[first->slot];
    for (int i = 0; i < code->instruction_count; i++) {
        const instruction *step = &code->instructions[i];
        if (step->code != first->code || is_indexed(step) || step->members ||
            step->storage != first->storage || step->pattern != first->pattern ||
            step->phase != first->phase)
            continue;
        const address *own = &numbers->pointers[step->slot];
        if (own->space == start->space && own->index == start->index &&
            own->offset == start->offset + member * dtypes[step->storage].size)
            return i;
    }
    return -1;
}

void find_interleaved(const target_description *on, program *code, const task *numbers) {
    for (int i = 0; i < code->instruction_count; i++) {
        const instruction *first = &code->instructions[i];
        if (!is_affine_access(first) || first->level != LEVEL_ELEMENT || first->members) continue;
        const int64_t members = numbers->strides[first->pattern * code->rank + vector_axis(code)];
        if (!can_interleave(on, code->schedule, members)) continue;
        int steps[PROGRAM_MAX_MEMBERS] = {i}, found = 1;
        while (found < members && (steps[found] = find_member(code, numbers, first, found)) >= 0)
            found++;
        for (int member = 0; found == members && member < members; member++) {
            instruction *step = &code->instructions[steps[member]];
            step->members = members;
            step->member = member;
            step->first_member = i;
        }
    }
}
