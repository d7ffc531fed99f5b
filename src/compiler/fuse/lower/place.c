#include "compiler/fuse/lower/place.h"

compute_type index_type(int64_t largest) {
    return largest <= INT32_MAX ? TYPE_I32 : TYPE_I64;
}

compute_type argument_index_type(const argument *tensor) {
    int64_t span = 1;
    for (int d = 0; d < tensor->rank; d++)
        span += abs_i64(tensor->strides[d]) * (tensor->shape[d] - 1);
    return index_type(is_complex(tensor->dtype) ? 2 * span : span);
}

static expr *known(lowering *l, int64_t number, compute_type type) {
    return expr_cast(l->pool, expr_known(l->pool, number), type);
}

// This keeps a bad index inside the tensor, and so too a lane past the end of a loop.
static expr *clamped(lowering *l, expr *index, int64_t size) {
    const compute_type type = index_type(size);
    const bool was_widened = index->kind == EXPR_PRIMITIVE && index->op == PRIM_to_i64 &&
                             index->operands[0]->type == TYPE_I32;
    if (was_widened) index = index->operands[0];
    if (type == TYPE_I64) index = expr_cast(l->pool, index, type);
    return expr_cast(l->pool,
                     RECIPE(l, "min(max(x, 0), y)", index, known(l, size - 1, index->type)), type);
}

static expr *plus_times(lowering *l, expr *sum, expr *index, int64_t stride, compute_type type) {
    expr *term = expr_cast(l->pool, index, type);
    if (stride != 1) term = apply2(l, PRIM_mul, term, known(l, stride, type));
    return sum ? apply2(l, PRIM_add, sum, term) : term;
}

static void add_result_axes(place *at, const dims *layout) {
    int64_t step = dims_length(layout);
    at->axes.rows = step;
    for (int d = 0; d < layout->rank; d++) {
        const int axis = at->axes.rank++;
        step /= layout->size[d];
        at->axes.size[axis] = layout->size[d];
        at->axes.element.stride[axis] = step;
        at->map.stride[axis] = layout->stride[d];
    }
}

static void add_index(place *at, expr *index, int64_t size, int64_t stride) {
    const int axis = at->axes.rank++;
    at->axes.size[axis] = size;
    at->map.stride[axis] = stride;
    at->indices[axis] = index;
}

// The same place in an expression of `length` elements, as a single index. That follows any view.
static void flatten(lowering *l, place *at, int64_t length) {
    const compute_type type = index_type(length);
    const dims layout = place_layout(at);
    expr *start = expr_view(l->pool, expr_index(l->pool, length), &layout, at->map.offset);
    expr *index = plus_times(l, place_index(l, at, type), start, 1, type);
    *at = (place){0};
    add_result_axes(at, &(dims){.rank = 1, .size = {dims_length(&layout)}});
    add_index(at, index, length, 1);
}

place place_of(lowering *l, const shape *from, const selector *selectors, const shape *to) {
    int64_t strides[WICK_MAX_RANK], followed[WICK_MAX_RANK] = {0};
    strides_contiguous(from, strides);
    for (int d = 0; d < from->rank; d++)
        if (!selectors[d].index && selectors[d].axis >= 0)
            followed[selectors[d].axis] += strides[d];
    dims layout = dims_merged(to->rank, to->size, followed);
    if (dims_length(&layout) == 1) layout.stride[0] = 0;
    place at = {0};
    add_result_axes(&at, &layout);
    for (int d = 0; d < from->rank; d++) {
        if (!selectors[d].index || from->size[d] == 1) continue;
        if (at.axes.rank == DOMAIN_MAX_AXES)
            REFUSE(l, WICK_LIMIT, "the indices and the other axes need over %d loops",
                   DOMAIN_MAX_AXES);
        add_index(&at, clamped(l, selectors[d].index, from->size[d]), from->size[d], strides[d]);
    }
    return at;
}

static int result_rank(const place *at) {
    int rank = 0;
    for (int axis = 0; axis < at->axes.rank; axis++) rank += !at->indices[axis];
    return rank;
}

// Gives false if the result's axes would be too many for a layout.
static bool split(lowering *l, place *at, int axis, int64_t inner_size) {
    expr *index = at->indices[axis];
    if (!index && result_rank(at) == WICK_MAX_RANK) return false;
    const int outer = at->axes.rank;
    domain_split(&at->axes, axis, inner_size);
    at->map.stride[outer] = at->map.stride[axis] * inner_size;
    if (!index) return true;
    expr *size = known(l, inner_size, index->type);
    at->indices[outer] = apply2(l, PRIM_div, index, size);
    at->indices[axis] = RECIPE(l, "x - y * z", index, at->indices[outer], size);
    return true;
}

void place_through(lowering *l, place *at, const dims *layout, int64_t offset) {
    for (;;) {
        index_map inner = {.offset = offset};
        const obstacle found = map_through(&at->axes, &at->map, layout, &inner);
        if (found.kind == OBSTACLE_NONE) {
            at->map = inner;
            return;
        }
        if (found.kind != OBSTACLE_SPLIT || !split(l, at, found.axis, found.at))
            flatten(l, at, dims_length(layout));
    }
}

dims place_layout(const place *at) {
    const int64_t *order = at->axes.element.stride;
    int64_t sizes[WICK_MAX_RANK], strides[WICK_MAX_RANK];
    for (int axis = 0; axis < at->axes.rank; axis++) {
        if (at->indices[axis]) continue;
        int d = 0;
        for (int other = 0; other < at->axes.rank; other++) d += order[other] > order[axis];
        sizes[d] = at->axes.size[axis];
        strides[d] = at->map.stride[axis];
    }
    return dims_merged(result_rank(at), sizes, strides);
}

expr *place_index(lowering *l, const place *at, compute_type type) {
    expr *sum = NULL;
    for (int axis = 0; axis < at->axes.rank; axis++)
        if (at->indices[axis] && at->map.stride[axis] != 0)
            sum = plus_times(l, sum, at->indices[axis], at->map.stride[axis], type);
    return sum;
}
