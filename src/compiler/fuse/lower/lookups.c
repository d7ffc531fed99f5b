// Operators that pick rows or elements by tensors of indices.
#include "compiler/fuse/lower/indexing.h"

expr *looked_up(lowering *l, const indexing *by, expr *source) {
    const shape rows = rows_shape(by);
    if (shape_length(&rows) == 0) return expr_number(l->pool, source->type, 0);
    expr *is_valid = along(l, by->is_valid, &rows, by->axis);
    if (shape_length(&by->whole) == 0)
        return nan_unless(l, is_valid, expr_number(l->pool, source->type, 0));
    selector selectors[WICK_MAX_RANK] = {0};
    for (int d = 0, others = 0; d < by->whole.rank; d++) {
        if (by->is_indexed[d]) {
            selectors[d].index = along(l, by->coordinates[d], &rows, by->axis);
        } else {
            selectors[d].axis = others + (others >= by->axis);
            others++;
        }
    }
    return nan_unless(l, is_valid, taken(l, source, &by->whole, selectors, &rows));
}

static value *looked_up_tensor(lowering *l, const indexing *by, const value *input,
                               const shape *to) {
    value *result = new_tensor(l, input->dtype, to, (parts){0});
    result->data.real = looked_up(l, by, input->data.real);
    if (input->data.imaginary) result->data.imaginary = looked_up(l, by, input->data.imaginary);
    return result;
}

// Eager expands an index to the common shape, and then gives it the other axes, of size 1.
static void strides_of_index(const indexing *by, const value *index, const shape *picked,
                             int64_t *out) {
    int64_t expanded[WICK_MAX_RANK], reshaped[WICK_MAX_RANK];
    strides_broadcast(&index->shape, index->strides, &by->common, expanded);
    shape padded = *picked;
    for (int d = 0; d < picked->rank; d++)
        if (d < by->axis || d >= by->axis + by->common.rank) padded.size[d] = 1;
    if (strides_reshaped(&by->common, expanded, &padded, reshaped))
        strides_broadcast(&padded, reshaped, picked, out);
}

// Eager makes it as a pointwise result, of the input and of the indices.
static void choose_strides(const indexing *by, const value *input, value *result) {
    int64_t strides[WICK_MAX_RANK + 1][WICK_MAX_RANK] = {0};
    int count = 1;
    for (int d = 0, others = 0; d < by->whole.rank; d++) {
        const value *index = by->tensors[d];
        if (index) {
            strides_of_index(by, index, &result->shape, strides[count++]);
        } else {
            strides[0][others + (others >= by->axis ? by->common.rank : 0)] = input->strides[d];
            others++;
        }
    }
    strides_following(&result->shape, strides, count, result->strides);
}

value *indexed(lowering *l, const value *input, value *const *items, int count) {
    const indexing by = indexing_of_list(l, &input->shape, items, count);
    const shape picked = picked_shape(l, &by);
    value *result = looked_up_tensor(l, &by, input, &picked);
    choose_strides(&by, input, result);
    return result;
}

value *lower_index(lowering *l) {
    const value *list = list_operand(l, "indices");
    return indexed(l, tensor_operand(l, "input"), list->items, list->item_count);
}

value *lower_index_select(lowering *l) {
    const value *input = tensor_operand(l, "input"), *index = index_operand_of(l, "index", false);
    const int axis = axis_operand(l, "dim", input->shape.rank);
    const int64_t count = shape_length(&index->shape);
    if (index->shape.rank > 1) REFUSE_BECAUSE(l, INDEX, "'index' has more than one dimension");
    if (input->shape.rank == 0 && count != 1) refuse_shape(l, index, "index", &(shape){1, {1}});
    const shape whole = with_an_axis(&input->shape), picked = resized(input->shape, axis, count);
    const indexing by = indexing_of_axis(l, &whole, axis, index, false);
    return looked_up_tensor(l, &by, input, &picked);
}

static value *from_flattened(lowering *l, const value *input, const value *index, const shape *to) {
    const shape flat = {1, {shape_length(&input->shape)}};
    const indexing by = indexing_of_axis(l, &flat, 0, index, l->op == OP_take);
    return looked_up_tensor(l, &by, input, to);
}

value *lower_take(lowering *l) {
    const value *index = index_operand_of(l, "index", true);
    return from_flattened(l, tensor_operand(l, "input"), index, &index->shape);
}

value *lower_take_along_dim(lowering *l) {
    const value *input = tensor_operand(l, "input"), *index = index_operand_of(l, "indices", true);
    if (operand(l, "dim")->kind == VALUE_NONE)
        return from_flattened(l, input, index, &(shape){1, {shape_length(&index->shape)}});
    if (input->shape.rank == 0) REFUSE_BECAUSE(l, INDEX, "'input' has no dimensions");
    const int axis = axis_operand(l, "dim", input->shape.rank);
    shape to = resized(input->shape, axis, 1);
    if (index->shape.rank != to.rank || !shape_broadcast(&to, &index->shape))
        REFUSE_BECAUSE(l, SHAPES, "'indices' of shape %s do not go with an 'input' of shape %s",
                       shape_print(&index->shape).text, shape_print(&input->shape).text);
    value *result = new_tensor(l, input->dtype, &to, (parts){0});
    // An empty result reads no index.
    const shape line = {2, {input->shape.size[axis], shape_length(&to) > 0}};
    const indexing by = indexing_of_axis(l, &line, 0, index, true);
    selector selectors[WICK_MAX_RANK];
    for (int d = 0; d < to.rank; d++)
        selectors[d] = (selector){.axis = input->shape.size[d] > 1 ? d : -1};
    selectors[axis].index = stretched(l, by.coordinates[0], &index->shape, &to);
    const parts data = input->data;
    result->data.real = nan_unless(l, stretched(l, by.is_valid, &index->shape, &to),
                                   taken(l, data.real, &input->shape, selectors, &to));
    if (data.imaginary)
        result->data.imaginary = taken(l, data.imaginary, &input->shape, selectors, &to);
    return result;
}

expr *padding_row(lowering *l, int64_t rows, bool counts_back) {
    const value *given = operand(l, "padding_idx");
    if (given->kind == VALUE_NONE) return expr_integer(l->pool, TYPE_I64, -1);
    if (given->kind != VALUE_NUMBER || dtypes[given->dtype].kind > WICK_INT)
        REFUSE(l, WICK_INVALID, "'padding_idx' must be an integer");
    expr *row = converted(l, given, DTYPE_I64).real, *count = expr_known(l->pool, rows);
    if (!counts_back) return row;
    require_that(l, RECIPE(l, "x >= -y & x < y", row, count), "'padding_idx' is out of range");
    return RECIPE(l, "x < 0 ? x + y : x", row, count);
}

value *lower_embedding(lowering *l) {
    const value *table = tensor_operand(l, "weight"), *index = index_operand_of(l, "input", false);
    if (table->shape.rank != 2) REFUSE(l, WICK_INVALID, "'weight' must have 2 dimensions");
    if (operand(l, "max_norm")->kind != VALUE_NONE)
        REFUSE(l, WICK_UNSUPPORTED, "'max_norm' would change the table");
    // ATen's -1 for no padding must pass for a table with no rows too.
    padding_row(l, max_i64(table->shape.size[0], 1), true);
    const indexing by = indexing_of_axis(l, &table->shape, 0, index, false);
    const shape picked = picked_shape(l, &by);
    return looked_up_tensor(l, &by, table, &picked);
}
