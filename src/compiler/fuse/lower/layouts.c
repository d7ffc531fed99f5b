// How the results lie in memory, and which of them share it.
#include "compiler/fuse/lower/lower.h"

static const value *result_value(const lowering *l, size_t index) {
    return l->values[l->call->graph->results[index].value];
}

static bool fills_its_base(const value *view) {
    return shape_length(&view->shape) == shape_length(&view->base->shape) &&
           strides_are_dense(&view->shape, view->strides);
}

// The argument whose memory holds all of the storage that result `index` is in, or -1.
static int storage_owner(const lowering *l, size_t index) {
    const value *result = result_value(l, index), *base = result->base;
    if (base->input >= 0) return base->input;
    for (size_t i = 0; i < l->call->graph->result_count; i++) {
        const value *other = result_value(l, i);
        if (other->base == base && other->per_position == result->per_position &&
            fills_its_base(other))
            return (int)(l->call->graph->input_count + i);
    }
    return -1;
}

static int first_result_that_is(const lowering *l, const value *wanted) {
    for (size_t i = 0; i < l->call->graph->result_count; i++)
        if (result_value(l, i) == wanted) return (int)i;
    return -1;
}

// The outermost of the results that `view` was taken from, or is itself.
static const value *outermost_result(const lowering *l, const value *view) {
    const value *found = view;
    for (const value *above = view->parent; above; above = above->parent)
        if (above->per_position == view->per_position &&
            strides_are_distinct(&above->shape, above->strides) &&
            first_result_that_is(l, above) >= 0)
            found = above;
    return found;
}

// Where element `index` of a view lies in the memory of `owner`, which has those strides.
static int64_t place_in(const value *owner, const int64_t *strides, const value *view,
                        int64_t index) {
    for (; view != owner; view = view->parent)
        index = view->window_offset + dims_offset(&view->window, index);
    const dims memory = dims_merged(owner->shape.rank, owner->shape.size, strides);
    return dims_offset(&memory, index);
}

// A slice of an intermediate value is stored densely, so views of it need strides of their own.
static void lay_out_in_slice(const lowering *l, size_t index, wick_layout *layout) {
    const value *view = result_value(l, index);
    // One that fills its base owns the memory, even of the results that it was taken from.
    const value *owner = fills_its_base(view) ? view : outermost_result(l, view);
    const int number = first_result_that_is(l, owner);
    strides_preserved(&view->shape, view->strides, layout->strides);
    if (number == (int)index || shape_length(&view->shape) == 0) return;
    int64_t strides[WICK_MAX_RANK], steps[WICK_MAX_RANK];
    strides_preserved(&owner->shape, owner->strides, strides);
    strides_contiguous(&view->shape, steps);
    layout->view_of = (int)l->call->graph->input_count + number;
    layout->offset = place_in(owner, strides, view, 0);
    for (int d = 0; d < layout->ndim; d++)
        if (view->shape.size[d] > 1)
            layout->strides[d] = place_in(owner, strides, view, steps[d]) - layout->offset;
}

wick_layout result_layout(const lowering *l, size_t index) {
    const value *result = result_value(l, index);
    wick_layout layout = {.dtype = dtype_to_dlpack(result->dtype),
                          .ndim = result->shape.rank,
                          .per_position = result->per_position,
                          .view_of = storage_owner(l, index)};
    memcpy(layout.shape, result->shape.size, layout.ndim * sizeof *layout.shape);
    const declared_type *declared = &l->call->graph->results[index].declared;
    if (l->call->graph->lays_out_as_declared) {
        const bool has_order = declared->has_strides && declared->rank == layout.ndim;
        layout.view_of = -1;
        strides_ordered_like(&result->shape, has_order ? declared->strides : result->strides,
                             layout.strides);
    } else if (layout.view_of == (int)(l->call->graph->input_count + index)) {
        layout.view_of = -1;
        strides_preserved(&result->shape, result->strides, layout.strides);
    } else if (layout.view_of < 0) {
        lay_out_in_slice(l, index, &layout);
    } else {
        memcpy(layout.strides, result->strides, layout.ndim * sizeof *layout.strides);
        layout.offset = result->offset;
    }
    return layout;
}
