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
    domain loops = {.rows = is_total ? 1 : dims_length(reduction->layout),
                    .row_length = dims_length(&reduced)};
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

void domain_reverse(domain *loops, int axis) {
    index_map *const maps[] = {&loops->element, &loops->row, &loops->within_row};
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        maps[i]->offset += maps[i]->stride[axis] * (loops->size[axis] - 1);
        maps[i]->stride[axis] *= -1;
    }
    loops->is_reversed = true;
}

// The least and the most that a coordinate comes to.
typedef struct extent {
    int64_t least, most;
} extent;

static void extend(extent *range, int64_t distance) {
    *(distance < 0 ? &range->least : &range->most) += distance;
}

obstacle map_through(const domain *loops, const index_map *index, const dims *layout,
                     index_map *out) {
    // unit[d] is how far the index moves for one step of dimension d.
    int64_t unit[WICK_MAX_RANK] = {0};
    extent reach[WICK_MAX_RANK] = {0};
    for (int64_t d = layout->rank - 1, length = 1; d >= 0; length *= layout->size[d--]) {
        const int64_t start = index->offset / length % layout->size[d];
        unit[d] = length;
        reach[d] = (extent){start, start};
        out->offset += start * layout->stride[d];
    }
    for (int axis = 0; axis < loops->rank; axis++) {
        const int64_t step = abs_i64(index->stride[axis]), size = loops->size[axis];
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
        const int64_t units = index->stride[axis] / unit[d];
        out->stride[axis] += units * layout->stride[d];
        extend(&reach[d], units * (size - 1));
    }
    // A carry from one dimension to the next is not affine.
    for (int d = 0; d < layout->rank; d++)
        if (reach[d].least < 0 || reach[d].most >= layout->size[d]) return stuck;
    return clear;
}

obstacle map_along_scan(const domain *loops, const index_map *index, const expr *scan) {
    const int64_t count = scan->reduced->size[0], after = scan->reduced->stride[0];
    if (loops->row_length != count) return stuck;
    const dims layout = {
        .rank = 3, .size = {scan->length / count / after, count, after}, .stride = {0, 1, 0}};
    index_map along = {0};
    const obstacle found = map_through(loops, index, &layout, &along);
    if (found.kind != OBSTACLE_NONE) return found;
    // An axis that covers the whole scan leaves no room for another to move along it.
    for (int axis = 0; axis < loops->rank; axis++) {
        if (!loops->reduced[axis] || loops->size[axis] != count) continue;
        if (along.stride[axis] == 1) return clear;
        if (along.stride[axis] == -1 && !loops->is_reversed)
            return (obstacle){.kind = OBSTACLE_REVERSE, .axis = axis};
    }
    return stuck;
}

// Cuts the loops if `along`, which starts within `allowed`, leaves it.
static obstacle cut_to_stay_within(const domain *loops, const index_map *along, extent allowed) {
    int widest = 0;
    for (int axis = 1; axis < loops->rank; axis++)
        if (abs_i64(along->stride[axis]) > abs_i64(along->stride[widest])) widest = axis;
    extent first = {along->offset, along->offset}; // At the first point of the widest axis.
    for (int axis = 0; axis < loops->rank; axis++)
        if (axis != widest) extend(&first, along->stride[axis] * (loops->size[axis] - 1));
    const int64_t step = along->stride[widest];
    int64_t at = 1;
    if (first.least >= allowed.least && first.most <= allowed.most) {
        if (step == 0) return clear;
        at += (step > 0 ? allowed.most - first.most : allowed.least - first.least) / step;
        if (at >= loops->size[widest]) return clear;
    }
    return loops->reduced[widest] ? stuck : (obstacle){OBSTACLE_CUT, widest, at};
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

    const obstacle cut = cut_to_stay_within(loops, &along, (extent){start, end - 1});
    if (cut.kind != OBSTACLE_NONE) return cut;
    layout.stride[0] = (end - start) * layout.size[2];
    layout.stride[1] = layout.size[2];
    layout.stride[2] = 1;
    *out_operand = operand;
    out->offset -= start * layout.size[2];
    return map_through(loops, index, &layout, out);
}
