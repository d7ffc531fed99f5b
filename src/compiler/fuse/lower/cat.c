// cat and stack.
#include "compiler/fuse/lower/lower.h"

// PyTorch lets a tensor of shape [0] join any others.
static bool is_ignored(const lowering *l, const value *piece) {
    return l->op == OP_cat && piece->shape.rank == 1 && piece->shape.size[0] == 0;
}

static shape joined_shape(lowering *l, const value *list, int *out_axis) {
    const value *model = list->items[0];
    for (int i = 0; i < list->item_count; i++) {
        if (list->items[i]->kind != VALUE_TENSOR)
            REFUSE(l, WICK_INVALID, "item %d of 'tensors' is not a tensor", i);
        if (is_ignored(l, model)) model = list->items[i];
    }
    const bool stacks = l->op == OP_stack;
    shape joined = model->shape;
    joined.rank += stacks;
    if (joined.rank == 0) REFUSE(l, WICK_INVALID, "tensors with no dimensions cannot be joined");
    if (joined.rank > WICK_MAX_RANK)
        REFUSE(l, WICK_LIMIT, "a tensor has at most %d dimensions", WICK_MAX_RANK);
    const int axis = axis_operand(l, "dim", joined.rank);
    *out_axis = axis;
    for (int d = joined.rank - 1; stacks && d > axis; d--) joined.size[d] = joined.size[d - 1];

    joined.size[axis] = 0;
    for (int i = 0; i < list->item_count; i++) {
        const shape *piece = &list->items[i]->shape;
        if (is_ignored(l, list->items[i])) continue;
        shape expected = model->shape;
        if (!stacks) expected.size[axis] = piece->size[axis];
        if (!shape_equal(piece, &expected))
            REFUSE(l, WICK_INVALID, "item %d has the shape %s, which does not go with %s", i,
                   shape_print(piece).text, shape_print(&model->shape).text);
        joined.size[axis] += stacks ? 1 : piece->size[axis];
    }
    return joined;
}

static int common_format(const value *list) {
    const int format = strides_suggested_format(&list->items[0]->shape, list->items[0]->strides);
    for (int i = 1; i < list->item_count; i++)
        if (strides_suggested_format(&list->items[i]->shape, list->items[i]->strides) != format)
            return FORMAT_CONTIGUOUS;
    return format;
}

// Eager stacks along an axis that the pieces have by joining them there, and then viewing the
// result.
static void choose_strides(const lowering *l, const value *list, int axis, value *result) {
    if (l->op == OP_cat)
        return strides_of_format(&result->shape, common_format(list), result->strides);
    shape joined = list->items[0]->shape;
    if (axis == joined.rank) return;
    int64_t strides[WICK_MAX_RANK];
    joined.size[axis] *= list->item_count;
    strides_of_format(&joined, common_format(list), strides);
    strides_reshaped(&joined, strides, &result->shape, result->strides);
}

expr *concatenated(lowering *l, expr **pieces, const int64_t *sizes, int count, const shape *joined,
                   int axis) {
    const compute_type type = pieces[0]->type;
    dims layout = {.rank = 3, .size = {1, joined->size[axis], 1}};
    for (int d = 0; d < joined->rank; d++)
        if (d != axis) layout.size[d < axis ? 0 : 2] *= joined->size[d];
    if (dims_length(&layout) == 0) return expr_number(l->pool, type, 0);

    int kept = 0;
    for (int i = 0; i < count; i++)
        if (sizes[i] > 0)
            pieces[kept++] =
                expr_with_length(l->pool, pieces[i], layout.size[0] * sizes[i] * layout.size[2]);
    if (kept == 1) return pieces[0];
    return expr_intern(l->pool, (expr){.kind = EXPR_CAT,
                                       .type = type,
                                       .operands = pieces,
                                       .operand_count = kept,
                                       .length = dims_length(&layout),
                                       .layout = &layout});
}

static expr *join(lowering *l, const value *list, const value *result, int axis, bool imaginary) {
    expr **pieces = ARENA_NEW(l->memory, expr *, list->item_count);
    int64_t *sizes = ARENA_NEW(l->memory, int64_t, list->item_count);
    for (int i = 0; i < list->item_count; i++) {
        const value *piece = list->items[i];
        const parts data = converted(l, piece, result->dtype);
        pieces[i] = imaginary ? data.imaginary : data.real;
        sizes[i] = l->op == OP_stack ? 1 : is_ignored(l, piece) ? 0 : piece->shape.size[axis];
    }
    return concatenated(l, pieces, sizes, list->item_count, &result->shape, axis);
}

value *lower_cat(lowering *l) {
    const value *list = operand(l, "tensors");
    if (list->kind != VALUE_LIST || list->item_count == 0)
        REFUSE(l, WICK_INVALID, "'tensors' must be a list of at least one tensor");
    int axis;
    const shape joined = joined_shape(l, list, &axis);
    value *result = new_tensor(l, result_dtype(list->items, list->item_count), &joined, (parts){0});
    choose_strides(l, list, axis, result);
    result->data.real = join(l, list, result, axis, false);
    if (is_complex(result->dtype)) result->data.imaginary = join(l, list, result, axis, true);
    return result;
}
