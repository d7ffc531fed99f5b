// Indexing: operators that move no data of their own.
#include "compiler/fuse/lower/indexing.h"

#include <inttypes.h>

// A view being composed. It moves through the parent's row-major index and eager's storage alike.
enum { INDEX, STORAGE, SPACES };

typedef struct draft {
    value *parent;
    shape shape;
    int64_t strides[SPACES][WICK_MAX_RANK], offset[SPACES];
} draft;

static draft draft_of(value *parent) {
    draft view = {.parent = parent, .shape = parent->shape, .offset[STORAGE] = parent->offset};
    strides_contiguous(&parent->shape, view.strides[INDEX]);
    memcpy(view.strides[STORAGE], parent->strides, sizeof parent->strides);
    return view;
}

// Reads the parent's data as it is now.
static void take_view(lowering *l, value *view) {
    const value *parent = view->parent;
    view->data.real = expr_view(l->pool, parent->data.real, &view->window, view->window_offset);
    if (parent->data.imaginary)
        view->data.imaginary =
            expr_view(l->pool, parent->data.imaginary, &view->window, view->window_offset);
    view->per_position |= parent->per_position;
    if (parent->epoch > view->epoch) view->epoch = parent->epoch;
    view->version = parent->version;
}

void refresh_view(lowering *l, value *view) {
    value **stale = NULL;
    size_t count = 0;
    for (; view->version != view->base->version; view = view->parent)
        *ARENA_PUSH(l->memory, stale, count) = view;
    while (count > 0) take_view(l, stale[--count]);
}

static value *finish(lowering *l, const draft *view) {
    value *made = new_tensor(l, view->parent->dtype, &view->shape, (parts){0});
    memcpy(made->strides, view->strides[STORAGE], made->shape.rank * sizeof *made->strides);
    made->offset = view->offset[STORAGE];
    made->base = view->parent->base;
    made->parent = view->parent;
    made->window = dims_merged(made->shape.rank, made->shape.size, view->strides[INDEX]);
    made->window_offset = view->offset[INDEX];
    take_view(l, made);
    return made;
}

value *whole_view(lowering *l, value *input) {
    const draft view = draft_of(input);
    return finish(l, &view);
}

static void copy_axis(draft *to, int to_axis, const draft *from, int from_axis) {
    to->shape.size[to_axis] = from->shape.size[from_axis];
    for (int space = 0; space < SPACES; space++)
        to->strides[space][to_axis] = from->strides[space][from_axis];
}

static void remove_axis(draft *view, int axis) {
    view->shape.rank--;
    for (int d = axis; d < view->shape.rank; d++) copy_axis(view, d, view, d + 1);
}

static void insert_axis(lowering *l, draft *view, int axis) {
    if (view->shape.rank == WICK_MAX_RANK)
        REFUSE(l, WICK_LIMIT, "a tensor has at most %d dimensions", WICK_MAX_RANK);
    const bool is_last = axis == view->shape.rank;
    for (int d = view->shape.rank++; d > axis; d--) copy_axis(view, d, view, d - 1);
    for (int space = 0; space < SPACES; space++)
        view->strides[space][axis] =
            is_last ? 1 : view->strides[space][axis] * view->shape.size[axis];
    view->shape.size[axis] = 1;
}

static void restrict_axis(draft *view, int axis, int64_t start, int64_t count, int64_t step) {
    view->shape.size[axis] = count;
    for (int space = 0; space < SPACES; space++) {
        view->offset[space] += start * view->strides[space][axis];
        if (count > 1) view->strides[space][axis] *= step;
    }
}

static int existing_axis(lowering *l, const value *input) {
    if (input->shape.rank == 0) REFUSE_BECAUSE(l, INDEX, "'input' has no dimensions");
    return axis_operand(l, "dim", input->shape.rank);
}

static value *reshaped(lowering *l, value *input, const shape *to) {
    draft view = {.parent = input, .shape = *to, .offset[STORAGE] = input->offset};
    strides_contiguous(to, view.strides[INDEX]);
    if (strides_reshaped(&input->shape, input->strides, to, view.strides[STORAGE]))
        return finish(l, &view);
    return new_tensor(l, input->dtype, to, input->data);
}

static shape shape_operand(lowering *l) {
    if (op_find_parameter(l->op, "other", strlen("other")) >= 0)
        return tensor_operand(l, "other")->shape;
    shape given;
    given.rank = integers_operand(l, l->op == OP_reshape ? "shape" : "size", given.size);
    return given;
}

value *lower_reshape(lowering *l) {
    value *input = tensor_operand(l, "input");
    const shape given = shape_operand(l);
    const int64_t length = shape_length(&input->shape);
    shape to = given;
    int inferred = 0;
    while (inferred < to.rank && to.size[inferred] != -1) inferred++;
    if (inferred < to.rank) {
        to.size[inferred] = 1;
        const int64_t rest = shape_is_valid(&to) ? shape_length(&to) : 0;
        to.size[inferred] = rest ? length / rest : -1;
    }
    if (!shape_is_valid(&to) || shape_length(&to) != length)
        REFUSE(l, WICK_INVALID, "the shape %s does not fit a tensor of shape %s",
               shape_print(&given).text, shape_print(&input->shape).text);
    value *result = reshaped(l, input, &to);
    // Where the results' layouts are declared, no intermediate value has to be a view.
    const bool must_view =
        (l->op == OP_view || l->op == OP_view_as) && !l->call->graph->lays_out_as_declared;
    if (must_view && !result->parent)
        REFUSE(l, WICK_INVALID, "the strides do not allow a view of shape %s: use reshape",
               shape_print(&to).text);
    return result;
}

value *lower_flatten(lowering *l) {
    value *input = tensor_operand(l, "input");
    const int first = axis_operand(l, "start_dim", input->shape.rank);
    const int last = axis_operand(l, "end_dim", input->shape.rank);
    if (first > last) REFUSE(l, WICK_INVALID, "'start_dim' comes after 'end_dim'");
    shape to = {.rank = input->shape.rank == 0, .size = {1}};
    for (int d = 0; d < input->shape.rank; d++) {
        if (d <= first || d > last) to.size[to.rank++] = 1;
        to.size[to.rank - 1] *= input->shape.size[d];
    }
    return reshaped(l, input, &to);
}

value *lower_expand(lowering *l) {
    value *input = tensor_operand(l, "input");
    const draft whole = draft_of(input);
    draft view = whole;
    view.shape = shape_operand(l);
    for (int back = 1; back <= input->shape.rank && back <= view.shape.rank; back++) {
        int64_t *size = &view.shape.size[view.shape.rank - back];
        if (*size == -1) *size = input->shape.size[input->shape.rank - back];
    }
    shape both = view.shape;
    if (!shape_broadcast(&both, &input->shape) || !shape_equal(&both, &view.shape))
        REFUSE(l, WICK_INVALID, "the shape %s does not expand to %s",
               shape_print(&input->shape).text, shape_print(&view.shape).text);
    for (int space = 0; space < SPACES; space++)
        strides_broadcast(&input->shape, whole.strides[space], &view.shape, view.strides[space]);
    return finish(l, &view);
}

value *lower_squeeze(lowering *l) {
    draft view = draft_of(tensor_operand(l, "input"));
    const bool all = operand(l, "dim")->kind == VALUE_NONE;
    bool named[WICK_MAX_RANK] = {0};
    if (!all) axes_operand(l, view.shape.rank, named);
    for (int d = view.shape.rank - 1; d >= 0; d--)
        if (view.shape.size[d] == 1 && (all || named[d])) remove_axis(&view, d);
    return finish(l, &view);
}

value *lower_unsqueeze(lowering *l) {
    draft view = draft_of(tensor_operand(l, "input"));
    insert_axis(l, &view, axis_operand(l, "dim", view.shape.rank + 1));
    return finish(l, &view);
}

value *lower_permute(lowering *l) {
    const draft whole = draft_of(tensor_operand(l, "input"));
    draft view = whole;
    int64_t order[WICK_MAX_RANK];
    if (integers_operand(l, "dims", order) != whole.shape.rank)
        REFUSE(l, WICK_INVALID, "'dims' must name all %d dimensions", whole.shape.rank);
    bool taken[WICK_MAX_RANK] = {0};
    for (int d = 0; d < whole.shape.rank; d++) {
        const int source = checked_axis(l, order[d], whole.shape.rank);
        if (taken[source]) REFUSE(l, WICK_INVALID, "'dims' names dimension %d twice", source);
        taken[source] = true;
        copy_axis(&view, d, &whole, source);
    }
    return finish(l, &view);
}

value *lower_transpose(lowering *l) {
    const draft whole = draft_of(tensor_operand(l, "input"));
    const int a = axis_operand(l, "dim0", whole.shape.rank);
    const int b = axis_operand(l, "dim1", whole.shape.rank);
    draft view = whole;
    copy_axis(&view, a, &whole, b);
    copy_axis(&view, b, &whole, a);
    return finish(l, &view);
}

value *lower_reverse_axes(lowering *l) {
    const draft whole = draft_of(tensor_operand(l, "input"));
    const int rank = whole.shape.rank;
    if (l->op == OP_t && rank > 2) REFUSE(l, WICK_INVALID, "'input' has more than 2 dimensions");
    draft view = whole;
    for (int d = 0; d < rank; d++) copy_axis(&view, d, &whole, rank - 1 - d);
    return finish(l, &view);
}

static int64_t slice_bound(lowering *l, const value *given, int64_t size, int64_t if_none) {
    if (given->kind == VALUE_NONE) return if_none;
    const int64_t bound = static_integer(l, given, "a slice's bound");
    return bound < 0 ? max_i64(bound + size, 0) : min_i64(bound, size);
}

// `bounds` is the start, the stop and the step.
static void slice_axis(lowering *l, draft *view, int axis, value *const *bounds) {
    const int64_t size = view->shape.size[axis];
    const int64_t start = slice_bound(l, bounds[0], size, 0);
    const int64_t stop = slice_bound(l, bounds[1], size, size);
    const int64_t step = bounds[2]->kind == VALUE_NONE ? 1 : static_integer(l, bounds[2], "step");
    if (step <= 0) REFUSE(l, WICK_INVALID, "a slice's step must be positive");
    restrict_axis(view, axis, start, stop > start ? (stop - start - 1) / step + 1 : 0, step);
}

static int64_t checked_index(lowering *l, int64_t index, int64_t size) {
    if (index < -size || index >= size)
        REFUSE_BECAUSE(l, INDEX, "index %" PRId64 " is out of range for a size of %" PRId64, index,
                       size);
    return index < 0 ? index + size : index;
}

static void select_axis(lowering *l, draft *view, int axis, int64_t index) {
    restrict_axis(view, axis, checked_index(l, index, view->shape.size[axis]), 1, 1);
    remove_axis(view, axis);
}

value *lower_slice(lowering *l) {
    draft view = draft_of(tensor_operand(l, "input"));
    value *const bounds[] = {operand(l, "start"), operand(l, "end"), operand(l, "step")};
    slice_axis(l, &view, existing_axis(l, view.parent), bounds);
    return finish(l, &view);
}

value *lower_narrow(lowering *l) {
    draft view = draft_of(tensor_operand(l, "input"));
    const int axis = existing_axis(l, view.parent);
    const int64_t size = view.shape.size[axis], length = integer_operand(l, "length");
    int64_t start = integer_operand(l, "start");
    if (start != size) start = checked_index(l, start, size);
    if (length < 0 || length > size - start)
        REFUSE(l, WICK_INVALID, "'length' must be from 0 to %" PRId64, size - start);
    restrict_axis(&view, axis, start, length, 1);
    return finish(l, &view);
}

value *lower_select(lowering *l) {
    draft view = draft_of(tensor_operand(l, "input"));
    select_axis(l, &view, existing_axis(l, view.parent), integer_operand(l, "index"));
    return finish(l, &view);
}

value *lower_unfold(lowering *l) {
    draft view = draft_of(tensor_operand(l, "input"));
    const bool is_scalar = view.shape.rank == 0;
    const int axis = axis_operand(l, "dimension", view.shape.rank), last = view.shape.rank;
    const int64_t length = is_scalar ? 1 : view.shape.size[axis];
    const int64_t size = integer_operand(l, "size"), step = integer_operand(l, "step");
    if (size < 0 || size > length || step < 1)
        REFUSE(l, WICK_INVALID, "'size' must be from 0 to %" PRId64 ", and 'step' positive",
               length);
    insert_axis(l, &view, last);
    if (!is_scalar) {
        copy_axis(&view, last, &view, axis);
        restrict_axis(&view, axis, 0, (length - size) / step + 1, step);
    }
    view.shape.size[last] = size;
    if (!shape_is_valid(&view.shape)) REFUSE(l, WICK_LIMIT, "the windows have too many elements");
    return finish(l, &view);
}

value *lower_diagonal(lowering *l) {
    draft view = draft_of(tensor_operand(l, "input"));
    const int rows = axis_operand(l, "dim1", view.shape.rank);
    const int columns = axis_operand(l, "dim2", view.shape.rank);
    if (rows == columns) REFUSE(l, WICK_INVALID, "'dim1' and 'dim2' must differ");
    const int64_t height = view.shape.size[rows], width = view.shape.size[columns];
    const int64_t offset = min_i64(max_i64(integer_operand(l, "offset"), -height), width);
    const int64_t top = max_i64(-offset, 0), left = max_i64(offset, 0);
    const int64_t count = min_i64(height - top, width - left);
    int64_t steps[SPACES];
    for (int space = 0; space < SPACES; space++) {
        const int64_t down = view.strides[space][rows], across = view.strides[space][columns];
        steps[space] = down + across;
        if (count > 0) view.offset[space] += top * down + left * across;
    }
    remove_axis(&view, rows > columns ? rows : columns);
    remove_axis(&view, rows > columns ? columns : rows);
    const int last = view.shape.rank++;
    view.shape.size[last] = count;
    for (int space = 0; space < SPACES; space++) view.strides[space][last] = steps[space];
    return finish(l, &view);
}

// `tensors` is by the view's axes.
static value *indexed_view(lowering *l, const value *view, value **tensors) {
    bool has_scalar = false, has_other = false;
    for (int d = 0; d < view->shape.rank; d++) {
        has_scalar |= tensors[d] && tensors[d]->shape.rank == 0;
        has_other |= tensors[d] && tensors[d]->shape.rank > 0;
        if (!tensors[d]) tensors[d] = new_value(l, VALUE_NONE);
    }
    if (has_scalar && has_other) refuse_scalar_among_indices(l);
    value *result = indexed(l, view, tensors, view->shape.rank);
    result->is_view_in_eager = has_scalar;
    return result;
}

static value *subscripted(lowering *l, value *input, value *const *indices, int count) {
    int spare_axes = input->shape.rank;
    for (int i = 0; i < count; i++) {
        if (is_mask(indices[i])) refuse_mask(l);
        spare_axes -= indices[i]->kind != VALUE_NONE && indices[i]->kind != VALUE_STRING;
    }
    if (spare_axes < 0)
        REFUSE_BECAUSE(l, INDEX, "too many indices for the shape %s",
                       shape_print(&input->shape).text);

    draft view = draft_of(input);
    value *tensors[WICK_MAX_RANK] = {0};
    bool has_tensors = false;
    for (int i = 0, axis = 0; i < count; i++) {
        value *index = indices[i];
        if (index->kind == VALUE_TENSOR) {
            tensors[axis++] = index;
            has_tensors = true;
        } else if (index->kind == VALUE_NONE) {
            insert_axis(l, &view, axis++);
        } else if (is_string(index, "...")) {
            axis += spare_axes;
            spare_axes = 0;
        } else if (index->kind == VALUE_LIST && index->item_count == 3 && l->op == OP_subscript) {
            slice_axis(l, &view, axis++, index->items);
        } else if (index->kind == VALUE_NUMBER && index->dtype != DTYPE_BOOL) {
            select_axis(l, &view, axis, static_integer(l, index, "index"));
        } else {
            REFUSE(l, WICK_UNSUPPORTED,
                   "an index must be an integer, a slice, a tensor, None or '...'");
        }
    }
    value *result = finish(l, &view);
    return has_tensors ? indexed_view(l, result, tensors) : result;
}

// Python's slice of a list, such as x.shape[:-1].
static value *sliced_list(lowering *l, const value *list, const value *indices) {
    const value *bounds = indices->item_count == 1 ? indices->items[0] : indices;
    if (bounds == indices || bounds->item_count != 3 || bounds->items[2]->kind != VALUE_NONE)
        REFUSE(l, WICK_UNSUPPORTED, "a list takes one index, or a slice without a step");
    const int64_t start = slice_bound(l, bounds->items[0], list->item_count, 0);
    const int64_t stop = slice_bound(l, bounds->items[1], list->item_count, list->item_count);
    return new_list(l, list->items + start, (int)max_i64(stop - start, 0));
}

value *lower_getitem(lowering *l) {
    const value *input = l->operands[0], *index = l->operands[1];
    if (l->op == OP_subscript && index->kind != VALUE_LIST)
        REFUSE(l, WICK_INVALID, "'indices' must be a list");
    if (input->kind == VALUE_LIST && l->op == OP_subscript) return sliced_list(l, input, index);
    if (input->kind == VALUE_LIST)
        return input->items[checked_index(l, integer_operand(l, "index"), input->item_count)];
    if (l->op == OP_getitem) return subscripted(l, tensor_operand(l, "input"), l->operands + 1, 1);
    return subscripted(l, tensor_operand(l, "input"), index->items, index->item_count);
}

value *lower_check_length(lowering *l) {
    const value *input = l->operands[0];
    const int64_t wanted = integer_operand(l, "count");
    const int64_t count = input->kind == VALUE_LIST ? input->item_count : input->shape.size[0];
    if (count != wanted)
        REFUSE(l, WICK_INVALID, "there are %" PRId64 " names for %" PRId64 " values", wanted,
               count);
    return new_value(l, VALUE_NONE);
}

// Fills the lengths of the pieces of split, chunk or unbind, and gives their count.
static int piece_lengths(lowering *l, int64_t size, int64_t *lengths) {
    const value *given = l->operands[1];
    if (l->op == OP_split && given->kind == VALUE_LIST) {
        int64_t left = size;
        for (int i = 0; i < given->item_count && left >= 0; i++) {
            lengths[i] = static_integer(l, given->items[i], "a section");
            left = lengths[i] < 0 ? -1 : left - lengths[i];
        }
        if (left != 0) REFUSE(l, WICK_INVALID, "the sections must add up to %" PRId64, size);
        return given->item_count;
    }
    const char *name = l->op == OP_chunk ? "chunks" : "split_size";
    const int64_t number = l->op == OP_unbind ? 1 : static_integer(l, given, name);
    if (number <= 0) REFUSE(l, WICK_INVALID, "the count or size of the pieces must be positive");
    const int64_t bounded = min_i64(number, max_i64(size, 1));
    const int64_t length = l->op == OP_chunk ? divide_up(size, bounded) : bounded;
    const int64_t count_if_empty = l->op == OP_chunk ? number : l->op == OP_split ? 1 : 0;
    const int64_t count = size ? divide_up(size, length) : count_if_empty;
    if (count > GRAPH_MAX_LIST) REFUSE(l, WICK_LIMIT, "at most %d pieces", GRAPH_MAX_LIST);
    for (int i = 0; i < count; i++) lengths[i] = min_i64(length, max_i64(size - i * length, 0));
    return (int)count;
}

value *lower_split(lowering *l) {
    const draft whole = draft_of(tensor_operand(l, "input"));
    const int axis = existing_axis(l, whole.parent);
    int64_t lengths[GRAPH_MAX_LIST], start = 0;
    const int count = piece_lengths(l, whole.shape.size[axis], lengths);
    value **pieces = ARENA_NEW(l->memory, value *, count);
    for (int i = 0; i < count; start += lengths[i++]) {
        draft view = whole;
        restrict_axis(&view, axis, start, lengths[i], 1);
        if (l->op == OP_unbind) remove_axis(&view, axis);
        pieces[i] = finish(l, &view);
    }
    return new_list(l, pieces, count);
}

static value *known_integer(lowering *l, int64_t known) {
    return new_number(l, DTYPE_I64, real_parts(expr_known(l->pool, known)));
}

value *lower_size(lowering *l) {
    const value *input = tensor_operand(l, "input");
    if (l->op == OP_numel) return known_integer(l, shape_length(&input->shape));
    if (l->op == OP_dim) return known_integer(l, input->shape.rank);
    if (l->op == OP_dtype) return known_integer(l, dtypes[input->dtype].scalar_type);
    if (operand(l, "dim")->kind != VALUE_NONE)
        return known_integer(l, input->shape.size[existing_axis(l, input)]);
    value *sizes[WICK_MAX_RANK];
    for (int d = 0; d < input->shape.rank; d++) sizes[d] = known_integer(l, input->shape.size[d]);
    return new_list(l, sizes, input->shape.rank);
}
