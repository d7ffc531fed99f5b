// The operators that write at tensors of indices. Each describes its scatter to scatter.c.
#include "compiler/fuse/lower/indexing.h"
#include "support/base/words.h"

// As in eager, a scatter in place takes no operand that lies in its target's memory. Eager can tell
// that only of dense tensors, and lets the others pass.
static void require_apart(lowering *l, const value *given) {
    const value *target = operand(l, "input");
    if (!l->node->in_place || !given || given->kind != VALUE_TENSOR || given->base != target->base)
        return;
    const int64_t begin = max_i64(given->offset, target->offset);
    const int64_t end = min_i64(given->offset + shape_length(&given->shape),
                                target->offset + shape_length(&target->shape));
    if (begin < end && strides_are_dense(&given->shape, given->strides) &&
        strides_are_dense(&target->shape, target->strides))
        REFUSE(l, WICK_INVALID, "an operand shares memory with the tensor that it updates");
}

static value *scattered_tensor(lowering *l, const scatter *s, const value *input, parts source) {
    value *result = new_tensor(l, input->dtype, &input->shape, (parts){0});
    result->data.real = scattered(l, s, input->data.real, source.real);
    if (input->data.imaginary)
        result->data.imaginary = scattered(l, s, input->data.imaginary, source.imaginary);
    return result;
}

// `allowed` has the operator's own names for the combinations.
static combination combination_operand(lowering *l, dtype type, const char *allowed) {
    static const char *const names[] = {[COMBINE_SUM] = "sum add",
                                        [COMBINE_PRODUCT] = "prod multiply",
                                        [COMBINE_MAX] = "amax max",
                                        [COMBINE_MIN] = "amin min",
                                        [COMBINE_MEAN] = "mean"};
    const value *given = operand(l, "reduce");
    if (given->kind != VALUE_STRING || !is_one_of(given->string, allowed))
        REFUSE(l, WICK_INVALID, "'reduce' must be one of: %s", allowed);
    combination how = COMBINE_SUM;
    while (!is_one_of(given->string, names[how])) how++;
    if (how != COMBINE_SUM && is_complex(type))
        REFUSE(l, WICK_UNSUPPORTED, "complex numbers can only be summed");
    if (type == DTYPE_BOOL && (how == COMBINE_MEAN || l->op == OP_index_reduce))
        REFUSE(l, WICK_INVALID, "it cannot reduce bools so");
    return how;
}

static const value *source_operand(lowering *l, const char *name, dtype type) {
    const value *source = tensor_operand(l, name);
    if (source->dtype != type)
        REFUSE(l, WICK_INVALID, "'%s' must be %s, but is %s", name, dtypes[type].name,
               dtypes[source->dtype].name);
    return source;
}

// A number, or a tensor with no dimensions, at every element of `to`.
static parts filling(lowering *l, const value *given, dtype type, const shape *to) {
    return broadcast(l, new_tensor(l, type, &(shape){0}, cast(l, given, type)), type, to);
}

// ---- One axis, and a vector of indices ----

static indexing rows_operand(lowering *l, const value *input) {
    const bool is_fill = l->op == OP_index_fill;
    const value *index = index_operand_of(l, "index", is_fill || l->op == OP_index_copy);
    if (index->shape.rank > 1) REFUSE_BECAUSE(l, INDEX, "'index' has more than one dimension");
    require_apart(l, index);
    const shape whole = with_an_axis(&input->shape);
    return indexing_of_axis(l, &whole, axis_operand(l, "dim", input->shape.rank), index, is_fill);
}

static parts times_alpha(lowering *l, const value *source) {
    const value *alpha = numeric_operand(l, "alpha");
    if (expr_is_literal(alpha->data.real, 1) && !alpha->data.imaginary) return source->data;
    if (alpha->shape.rank > 0) refuse_shape(l, alpha, "alpha", &(shape){0});
    const parts factor = broadcast(l, alpha, source->dtype, &source->shape);
    if (is_complex(source->dtype)) return apply_complex(l, OP_mul, (parts[]){source->data, factor});
    return real_parts(apply2(l, PRIM_mul, source->data.real, factor.real));
}

value *lower_index_rows(lowering *l) {
    const value *input = tensor_operand(l, "input");
    const value *source = source_operand(l, "source", input->dtype);
    require_apart(l, source);
    const indexing by = rows_operand(l, input);
    const combination how = l->op == OP_index_add ? COMBINE_SUM
                            : l->op == OP_index_copy
                                ? COMBINE_LAST
                                : combination_operand(l, input->dtype, "prod mean amax amin");
    scatter s = scatter_to_rows(l, &by, input->dtype, how);
    if (l->op == OP_index_reduce) s.includes_target = flag_operand(l, "include_self");
    const shape given = with_an_axis(&source->shape);
    const bool ranks_fit = l->op == OP_index_copy || source->shape.rank == input->shape.rank;
    if (!ranks_fit || !shape_equal(&given, &s.source)) refuse_shape(l, source, "source", &s.source);
    return scattered_tensor(l, &s, input,
                            l->op == OP_index_add ? times_alpha(l, source) : source->data);
}

value *lower_index_fill(lowering *l) {
    const value *input = tensor_operand(l, "input"), *fill = numeric_operand(l, "value");
    if (fill->shape.rank > 0) refuse_shape(l, fill, "value", &(shape){0});
    const indexing by = rows_operand(l, input);
    const scatter s = scatter_to_rows(l, &by, input->dtype, COMBINE_LAST);
    value *result = scattered_tensor(l, &s, input, filling(l, fill, input->dtype, &s.source));
    strides_preserved(&input->shape, input->strides, result->strides);
    return result;
}

// ---- A list of indices ----

// Values that are the same wherever the mask is true need no count of those places.
static parts put_under_mask(lowering *l, const value *input, const value *mask, int axis,
                            const value *values, bool accumulates) {
    const int end = axis + mask->shape.rank;
    shape mask_shape = input->shape, row = input->shape, picked = {0};
    for (int d = 0; d < input->shape.rank; d++) {
        const bool is_masked = d >= axis && d < end;
        if (is_masked && mask->shape.size[d - axis] != input->shape.size[d])
            REFUSE_BECAUSE(l, INDEX, "a mask of shape %s does not go with a tensor of shape %s",
                           shape_print(&mask->shape).text, shape_print(&input->shape).text);
        (is_masked ? row.size : mask_shape.size)[d] = 1;
        if (!is_masked || d == axis) picked.size[picked.rank++] = row.size[d];
    }
    const int own_axis = axis - (picked.rank - values->shape.rank);
    if (own_axis >= 0 && own_axis < values->shape.rank && values->shape.size[own_axis] != 1)
        REFUSE(l, WICK_UNSUPPORTED, "where each value goes under a mask depends on its data");
    const parts given = broadcast(l, values, input->dtype, &picked);
    expr *is_chosen = stretched(l, converted(l, mask, DTYPE_BOOL).real, &mask_shape, &input->shape);
    expr *both[] = {input->data.real, input->data.imaginary};
    for (int part = 0; part < 2 && both[part]; part++) {
        expr *put = stretched(l, part ? given.imaginary : given.real, &row, &input->shape);
        if (accumulates) put = apply2(l, PRIM_add, both[part], put);
        if (accumulates && !type_is_float(put->type)) put = narrowed(l, put, input->dtype);
        both[part] = apply3(l, PRIM_select, is_chosen, put, both[part]);
    }
    return (parts){both[0], both[1]};
}

// The axis at which the list's only tensor starts, if that is a mask. Otherwise -1.
static int axis_of_lone_mask(const value *const *tensors, int rank) {
    int found = -1, count = 0;
    for (int d = 0; d < rank; d++) {
        count += tensors[d] != NULL;
        if (tensors[d] && is_mask(tensors[d])) found = d;
    }
    return count == 1 ? found : -1;
}

value *lower_index_put(lowering *l) {
    const value *input = tensor_operand(l, "input"), *list = list_operand(l, "indices");
    const value *values = numeric_operand(l, "values");
    if (values->kind == VALUE_NUMBER)
        values = new_tensor(l, input->dtype, &(shape){0}, cast(l, values, input->dtype));
    else
        source_operand(l, "values", input->dtype);
    const bool accumulates = flag_operand(l, "accumulate");
    const value *tensors[WICK_MAX_RANK] = {0};
    place_indices(l, &input->shape, list->items, list->item_count, tensors);
    const int axis = axis_of_lone_mask(tensors, input->shape.rank);
    value *result;
    if (axis >= 0) {
        result = new_tensor(l, input->dtype, &input->shape,
                            put_under_mask(l, input, tensors[axis], axis, values, accumulates));
    } else {
        require_apart(l, values);
        for (int d = 0; d < input->shape.rank; d++) require_apart(l, tensors[d]);
        const indexing by = indexing_of_list(l, &input->shape, list->items, list->item_count);
        const shape picked = picked_shape(l, &by);
        const scatter s =
            scatter_to_rows(l, &by, input->dtype, accumulates ? COMBINE_SUM : COMBINE_LAST);
        result = scattered_tensor(l, &s, input, broadcast(l, values, input->dtype, &picked));
    }
    strides_preserved(&input->shape, input->strides, result->strides);
    return result;
}

// ---- An index for each element ----

// The index may cover only a corner of `whole`, and the rest is then joined on as it was.
static expr *scattered_in_corner(lowering *l, const scatter *s, expr *before, const shape *whole,
                                 expr *source) {
    for (int d = 0; d < whole->rank; d++) {
        const int64_t sizes[] = {s->target.size[d], whole->size[d] - s->target.size[d]};
        if (sizes[1] == 0) continue;
        const shape head = resized(*whole, d, sizes[0]);
        expr *pieces[] = {scattered_in_corner(l, s, corner(l, before, whole, &head), &head, source),
                          sliced(l, before, whole, d, sizes[0], sizes[1])};
        return concatenated(l, pieces, sizes, 2, whole, d);
    }
    return scattered(l, s, before, source);
}

static void require_within(lowering *l, const value *index, const char *name, int free_axis) {
    const shape *given = &operand(l, name)->shape;
    const shape inner = with_an_axis(&index->shape), outer = with_an_axis(given);
    bool fits = inner.rank == outer.rank;
    for (int d = 0; fits && d < inner.rank; d++)
        fits = d == free_axis || inner.size[d] <= outer.size[d];
    if (!fits)
        REFUSE(l, WICK_INVALID, "an 'index' of shape %s does not go with '%s' of shape %s",
               shape_print(&index->shape).text, name, shape_print(given).text);
}

static combination combination_of_scatter(lowering *l, dtype type) {
    if (l->op == OP_scatter_add) return COMBINE_SUM;
    if (l->op == OP_scatter_reduce)
        return combination_operand(l, type, "sum prod mean amax amin max min");
    return operand(l, "reduce")->kind == VALUE_NONE ? COMBINE_LAST
                                                    : combination_operand(l, type, "add multiply");
}

value *lower_scatter(lowering *l) {
    const value *input = tensor_operand(l, "input"), *index = tensor_operand(l, "index");
    const bool is_number = l->op == OP_scatter && operand(l, "src")->kind == VALUE_NUMBER;
    const value *source = is_number ? operand(l, "src") : source_operand(l, "src", input->dtype);
    const shape whole = with_an_axis(&input->shape);
    scatter s = {.source = with_an_axis(&index->shape),
                 .axis = axis_operand(l, "dim", input->shape.rank),
                 .drops_only_faults = true,
                 .segments = segments_attached_to(l, index),
                 .dtype = input->dtype,
                 .how = combination_of_scatter(l, input->dtype),
                 .includes_target = l->op != OP_scatter_reduce || flag_operand(l, "include_self")};
    value *result = new_tensor(l, input->dtype, &input->shape, input->data);
    expr *always = expr_number(l->pool, TYPE_I32, 1);
    expr *keys = converted(l, index, DTYPE_I64).real;
    if (shape_length(&s.source) == 0) {
        is_in_range(l, keys, always, 0, 0); // Every position of a list makes the same checks.
        return result;
    }
    index_operand_of(l, "index", false);
    require_apart(l, index);
    require_apart(l, source);
    require_within(l, index, "input", s.axis);
    if (!is_number) require_within(l, index, "src", -1);

    const int64_t size = whole.size[s.axis];
    s.target = resized(s.source, s.axis, size);
    s.is_keyed[s.axis] = true;
    // Segments that come with the index were made by someone who could see only its strides.
    s.key_shape = own_shape_of(index, s.axis, s.segments != NULL);
    keys = corner(l, keys, &s.source, &s.key_shape);
    expr *is_valid = is_in_range(l, keys, always, size, shape_length(&s.key_shape));
    s.keys = apply3(l, PRIM_select, is_valid, keys, expr_known(l->pool, size));

    const parts data = cast(l, source, input->dtype);
    const shape given = is_number ? s.source : with_an_axis(&source->shape);
    result->data.real = scattered_in_corner(l, &s, input->data.real, &whole,
                                            corner(l, data.real, &given, &s.source));
    if (data.imaginary)
        result->data.imaginary = scattered_in_corner(l, &s, input->data.imaginary, &whole,
                                                     corner(l, data.imaginary, &given, &s.source));
    return result;
}

// ---- An embedding's gradient ----

value *embedding_gradient(lowering *l, const value *indices, expr *gradients, dtype type,
                          int64_t width, combination how) {
    const shape table = {2, {integer_operand(l, "num_weights"), width}};
    value *result = new_tensor(l, type, &table, (parts){0});
    const indexing by = indexing_of_axis(l, &table, 0, indices, false);
    scatter s = scatter_to_rows(l, &by, type, how);
    s.includes_target = false;
    expr *zero = expr_number(l->pool, gradients->type, 0);
    expr *sums = scattered(l, &s, zero, gradients);
    // The padding row is summed like any other, so that every user of these indices has one sort.
    expr *row = expr_index(l->pool, table.size[0]);
    expr *padding = padding_row(l, table.size[0], false);
    expr *is_padding = along(l, apply2(l, PRIM_eq, row, padding), &table, 0);
    result->data.real =
        expr_is_literal(padding, -1) ? sums : apply3(l, PRIM_select, is_padding, zero, sums);
    return result;
}

value *lower_embedding_backward(lowering *l) {
    const value *gradients = tensor_operand(l, "grad_output");
    const value *indices = index_operand_of(l, "indices", false);
    if (is_complex(gradients->dtype)) REFUSE(l, WICK_UNSUPPORTED, "it takes no complex numbers");
    require_real_floats(l, gradients->dtype);
    if (gradients->shape.rank == 0) REFUSE_BECAUSE(l, INDEX, "'grad_output' has no dimensions");
    const int64_t width = gradients->shape.size[gradients->shape.rank - 1];
    const shape rows = {2, {shape_length(&indices->shape), width}};
    if (!shape_is_valid(&rows)) refuse_shape(l, gradients, "grad_output", &rows);
    return embedding_gradient(
        l, indices, reshaped_tensor(l, "grad_output", gradients->dtype, &rows), gradients->dtype,
        width, flag_operand(l, "scale_grad_by_freq") ? COMBINE_MEAN : COMBINE_SUM);
}
