// A window over images whose channels come first has an index for each element along a row, and the
// same indices in every plane. Where threads lie side by side along the row, each is best given the
// same place in several planes. It then works its indices out once, and neighbours still reach
// neighbouring memory.
#include "compiler/fuse/fusion.h"

enum { SMALLEST_PLANE = 32 }; // So that threads which run together stay within one.

// A bit for each of the axes that some load's index, or some loop's bounds, change along.
static uint32_t axes_of_indices(arena *memory, const body *code, const axis_order *order) {
    uint32_t *changes_along = ARENA_NEW(memory, uint32_t, code->count), found = 0;
    for (size_t i = 0; i < code->count; i++) {
        const instruction *step = &code->steps[i].instruction;
        for (int j = 0; j < step->operand_count; j++)
            changes_along[i] |= changes_along[step->operands[j]];
        for (int axis = 0; axis < order->rank && code->steps[i].map; axis++)
            if (ordered_stride(order, code->steps[i].map, axis)) changes_along[i] |= 1U << axis;
        if (step->code == DO_LOOP) found |= changes_along[i];
        if (is_indexed(step)) found |= changes_along[index_operand(step)];
    }
    return found;
}

static int innermost_axis_of_planes(const axis_order *order, uint32_t taken, int64_t planes) {
    int64_t inside = 1;
    for (int axis = order->rank - 2; axis >= 0; axis--) {
        inside *= order->axes[axis + 1].size;
        if (inside >= SMALLEST_PLANE && !(taken >> axis & 1) &&
            order->axes[axis].size % planes == 0)
            return axis;
    }
    return -1;
}

bool run_across_planes(fusion *f, const body *code, axis_order *order) {
    const uint32_t taken = axes_of_indices(&f->scratch, code, order);
    if (!(taken >> (order->rank - 1) & 1) || order->rank == PROGRAM_MAX_AXES) return false;
    for (int64_t planes = f->call->target->planes_of_a_vector; planes > 1; planes /= 2) {
        const int axis = innermost_axis_of_planes(order, taken, planes);
        if (axis < 0) continue;
        struct ordered_axis *rest = &order->axes[axis];
        order->axes[order->rank++] = (struct ordered_axis){planes, rest->source, rest->scale};
        rest->size /= planes;
        rest->scale *= planes;
        order->outer_rank = order->rank;
        return true;
    }
    return false;
}
