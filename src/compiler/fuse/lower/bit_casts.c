// x.view(dtype): the same bytes, read as another dtype. If the two differ in size, the last axis
// grows or shrinks, and an element's low bytes come first.
#include "compiler/fuse/lower/indexing.h"

// An integer whose low bytes are the element's. Its other bytes mean nothing.
static expr *bits_of(lowering *l, expr *element, dtype type) {
    if (dtype_is_narrow_float(type)) return bits_of_narrow_float(l, element, type);
    return dtypes[type].kind == WICK_FLOAT ? apply1(l, format_of_dtype(type)->bits, element)
                                           : element;
}

static compute_type integer_type(dtype type) {
    return dtypes[type].size == 8 ? TYPE_I64 : TYPE_I32;
}

static expr *from_bits(lowering *l, expr *bits, dtype type) {
    bits = expr_cast(l->pool, bits, integer_type(type));
    if (dtypes[type].kind == WICK_FLOAT) return apply1(l, format_of_dtype(type)->decode, bits);
    return narrowed(l, type == DTYPE_BOOL ? narrowed(l, bits, DTYPE_U8) : bits, type);
}

// Each of `length` elements from `count` that lie side by side, and have `width` bits each.
static expr *joined(lowering *l, expr *pieces, int count, int width, compute_type type,
                    int64_t length) {
    expr *whole = NULL, *mask = expr_integer(l->pool, type, ((int64_t)1 << width) - 1);
    const dims every_other = dims_merged(1, &length, &(int64_t){count});
    for (int i = 0; i < count; i++) {
        expr *piece = expr_cast(l->pool, expr_view(l->pool, pieces, &every_other, i), type);
        expr *placed = RECIPE(l, "shift_left(x & y, z)", piece, mask,
                              expr_integer(l->pool, type, (int64_t)i * width));
        whole = whole ? apply2(l, PRIM_bit_or, whole, placed) : placed;
    }
    return whole;
}

// Each of `length` elements as `count` pieces of `width` bits.
static expr *cut(lowering *l, expr *whole, int count, int width, int64_t length) {
    const shape rows = {2, {length, 1}}, pieces = {2, {length, count}};
    expr *places = expr_cast(l->pool, coordinate_on(l, &pieces, 1), whole->type);
    return RECIPE(l, "shift_right(x, y * z)", stretched(l, whole, &rows, &pieces), places,
                  expr_integer(l->pool, whole->type, width));
}

static parts take_bits(lowering *l, const copied_view *of) {
    const value *source = of->source, *view = of->view;
    const int from = dtypes[source->dtype].size, to = dtypes[view->dtype].size;
    if (shape_length(&view->shape) == 0)
        return real_parts(expr_number(l->pool, type_of_dtype(view->dtype), 0));
    expr *bits = bits_of(l, source->data.real, source->dtype);
    if (from < to)
        bits = joined(l, bits, to / from, 8 * from, integer_type(view->dtype),
                      shape_length(&view->shape));
    if (from > to) bits = cut(l, bits, from / to, 8 * to, shape_length(&source->shape));
    return real_parts(from_bits(l, bits, view->dtype));
}

// `number` elements of one size, counted in the other. Eager refuses a remainder.
static int64_t recounted(lowering *l, int64_t number, int from, int to, const char *what) {
    if (number * from % to != 0)
        REFUSE(l, WICK_INVALID, "%s must be a multiple of %d, to view elements of %d bytes as %d",
               what, to / from, from, to);
    return number * from / to;
}

static void take_strides(lowering *l, const value *input, value *view) {
    const int from = dtypes[input->dtype].size, to = dtypes[view->dtype].size;
    const int kept_axes = input->shape.rank - (from != to);
    // Where the results' layouts are declared, no intermediate value has to be a view.
    if (from != to && l->call->graph->lays_out_as_declared) return;
    if (from != to && input->strides[kept_axes] != 1)
        REFUSE(l, WICK_INVALID, "a view as a dtype of another size needs a last stride of 1");
    view->offset = recounted(l, input->offset, from, to, "the offset");
    for (int d = 0; d < kept_axes; d++)
        view->strides[d] = recounted(l, input->strides[d], from, to, "each other stride");
}

static value *blank_view(lowering *l, const value *input, dtype type) {
    const int from = dtypes[input->dtype].size, to = dtypes[type].size;
    shape size = input->shape;
    if (from != to && size.rank == 0)
        REFUSE(l, WICK_INVALID, "a view as a dtype of another size needs a dimension");
    if (from != to)
        size.size[size.rank - 1] =
            recounted(l, size.size[size.rank - 1], from, to, "the last size");
    value *view = new_tensor(l, type, &size, (parts){0});
    take_strides(l, input, view);
    return view;
}

value *lower_view_dtype(lowering *l) {
    value *input = tensor_operand(l, "input");
    const dtype type = dtype_operand(l, input->dtype);
    if (type == input->dtype) return whole_view(l, input);
    if (is_complex(type) || is_complex(input->dtype))
        REFUSE(l, WICK_UNSUPPORTED, "it is not supported for complex numbers");
    const copied_view made = {
        .view = blank_view(l, input, type), .source = input, .take = take_bits};
    made.view->data = take_bits(l, &made);
    note_copied_view(l, made);
    return made.view;
}
