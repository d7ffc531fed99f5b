#include "compiler/fuse/domain.h"

#include "support/base/numbers.h"

static const obstacle clear = {.kind = OBSTACLE_NONE}, stuck = {.kind = OBSTACLE_STUCK};

static void add_axes(domain *loops, const dims *axes, bool reduced) {
    index_map *counter = reduced ? &loops->within_row : &loops->row;
    int64_t step = dims_length(axes);
    if (step == 1 && loops->row_length > 0 && !reduced) return;
    for (int d = 0; d < axes->rank; d++) {
        const int axis = loops->rank++;
        loops->size[axis] = axes->size[d];
        loops->reduced[axis] = reduced;
        loops->element.stride[axis] = axes->stride[d];
        step /= axes->size[d];
        counter->stride[axis] = step;
    }
}

static dims line(int64_t length) {
    return (dims){.rank = 1, .size = {length}, .stride = {1}};
}

domain domain_of_length(int64_t length) {
    domain loops = {.rows = length};
    const dims all = line(length);
    add_axes(&loops, &all, false);
    return loops;
}

domain domain_of_reduction(const expr *reduction) {
    const bool is_total = reduction->kind == EXPR_TOTAL;
    const dims reduced = is_total ? line(reduction->operands[0]->length) : *reduction->reduced;
    domain loops = {.rows = reduction->length, .row_length = dims_length(&reduced)};
    if (!is_total) add_axes(&loops, reduction->layout, false);
    add_axes(&loops, &reduced, true);
    return loops;
}

void domain_split(domain *loops, int axis, int64_t at) {
    const int outer = loops->rank++;
    loops->size[outer] = loops->size[axis] / at;
    loops->size[axis] = at;
    loops->reduced[outer] = loops->reduced[axis];
    index_map *const maps[] = {&loops->element, &loops->row, &loops->within_row};
    for (size_t i = 0; i < COUNT_OF(maps); i++) maps[i]->stride[outer] = maps[i]->stride[axis] * at;
}

domain domain_cut(domain *loops, int axis, int64_t at) {
    domain rest = *loops;
    loops->size[axis] = at;
    rest.size[axis] -= at;
    rest.element.offset += at * rest.element.stride[axis];
    rest.row.offset += at * rest.row.stride[axis];
    return rest;
}

obstacle map_through(const domain *loops, const index_map *index, const dims *layout,
                     index_map *out) {
    // unit[d] is how far the index moves for one step of dimension d.
    int64_t unit[WICK_MAX_RANK] = {0}, reach[WICK_MAX_RANK] = {0};
    for (int64_t d = layout->rank - 1, length = 1; d >= 0; length *= layout->size[d--]) {
        unit[d] = length;
        reach[d] = index->offset / length % layout->size[d];
        out->offset += reach[d] * layout->stride[d];
    }
    for (int axis = 0; axis < loops->rank; axis++) {
        const int64_t step = index->stride[axis], size = loops->size[axis];
        if (step == 0 || (size == 1 && (step != 1 || layout->rank > 1))) continue;
        int d = 0;
        while (d < layout->rank - 1 && step < unit[d]) d++;
        // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no dimension is empty.
        if (step % unit[d] != 0) return stuck;
        if (d > 0 && step * (size - 1) >= unit[d - 1]) {
            const int64_t at = unit[d - 1] / step;
            if (unit[d - 1] % step != 0 || size % at != 0 || loops->rank == DOMAIN_MAX_AXES)
                return stuck;
            return (obstacle){OBSTACLE_SPLIT, axis, at};
        }
        out->stride[axis] += step / unit[d] * layout->stride[d];
        reach[d] += step / unit[d] * (size - 1);
    }
    // A carry from one dimension to the next is not affine.
    for (int d = 0; d < layout->rank; d++)
        if (reach[d] >= layout->size[d]) return stuck;
    return clear;
}

obstacle map_through_cat(const domain *loops, const index_map *index, const expr *cat,
                         int *out_operand, index_map *out) {
    dims layout = *cat->layout;
    layout.stride[1] = 1;
    index_map along = {0};
    const obstacle found = map_through(loops, index, &layout, &along);
    if (found.kind != OBSTACLE_NONE) return found;

    const int64_t across = layout.size[0] * layout.size[2];
    int operand = 0;
    int64_t before = 0; // The elements of the earlier operands.
    while (before + cat->operands[operand]->length <= along.offset * across)
        before += cat->operands[operand++]->length;
    const int64_t start = before / across, end = start + cat->operands[operand]->length / across;

    int widest = 0;
    int64_t last = along.offset;
    for (int axis = 0; axis < loops->rank; axis++) {
        last += along.stride[axis] * (loops->size[axis] - 1);
        if (along.stride[axis] > along.stride[widest]) widest = axis;
    }
    if (last >= end) {
        if (loops->reduced[widest]) return stuck;
        const int64_t first_end = last - along.stride[widest] * (loops->size[widest] - 1);
        const int64_t at = first_end < end ? (end - 1 - first_end) / along.stride[widest] + 1 : 1;
        return (obstacle){OBSTACLE_CUT, widest, at};
    }
    layout.stride[0] = (end - start) * layout.size[2];
    layout.stride[1] = layout.size[2];
    layout.stride[2] = 1;
    *out_operand = operand;
    out->offset -= start * layout.size[2];
    return map_through(loops, index, &layout, out);
}
