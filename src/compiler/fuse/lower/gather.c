// The checks of indices that are data, and the operator `gather`.
#include "compiler/fuse/lower/indexing.h"

#include <math.h>

// Whether the indices are from `least` up to, but not including, `count`.
static expr *checked(lowering *l, expr *index, expr *is_used, expr *least, int64_t count,
                     int64_t length) {
    index = expr_cast(l->pool, index, TYPE_I64);
    expr *inside = RECIPE(l, "x >= y & x < z", index, least, expr_known(l->pool, count));
    // As fault.h has it: 0 if all is well, or else the index with a bit set below it.
    expr *shown = RECIPE(l, "max(min(x, y), -y)", index,
                         expr_integer(l->pool, TYPE_I64, FAULT_LARGEST_INDEX));
    expr *fault = RECIPE(l, "y ? (z ? 0 : (x + x + 1) & w) : 0", shown, is_used, inside,
                         expr_integer(l->pool, TYPE_I64, INT64_MAX));
    expr *earlier = l->has_fault;
    add_check(l, fault, length);
    // An update can look at a lone index itself, and so need not wait a launch for the total.
    if (length == 1 && !l->call->listed && !l->call->across_ranks) {
        expr *found = RECIPE(l, "x > 0", fault);
        l->has_fault = earlier ? apply2(l, PRIM_bit_or, earlier, found) : found;
    }
    return inside;
}

expr *is_in_range(lowering *l, expr *index, expr *is_used, int64_t count, int64_t length) {
    return checked(l, index, is_used, expr_number(l->pool, TYPE_I64, 0), count, length);
}

expr *wrapped_index(lowering *l, expr *index, int64_t count, int64_t length) {
    checked(l, index, expr_number(l->pool, TYPE_I32, 1), expr_known(l->pool, -count), count,
            length);
    if (index_type(count) == TYPE_I64) index = expr_cast(l->pool, index, TYPE_I64);
    return RECIPE(l, "x < 0 ? x + y : x", index,
                  expr_cast(l->pool, expr_known(l->pool, count), index->type));
}

expr *gathered(lowering *l, expr *source, const shape *from, int axis, expr *index,
               const shape *to) {
    selector selectors[WICK_MAX_RANK];
    for (int d = 0; d < from->rank; d++)
        selectors[d] = (selector){.index = d == axis ? index : NULL, .axis = d};
    return taken(l, source, from, selectors, to);
}

expr *nan_unless(lowering *l, expr *is_valid, expr *value) {
    return apply3(l, PRIM_select, is_valid, value,
                  expr_number(l->pool, value->type, type_is_float(value->type) ? NAN : 0));
}

value *lower_gather(lowering *l) {
    const value *input = tensor_operand(l, "input"), *index = tensor_operand(l, "index");
    if (index->dtype != DTYPE_I64 && index->dtype != DTYPE_I32)
        REFUSE(l, WICK_INVALID, "'index' must be int64 or int32, but is %s",
               dtypes[index->dtype].name);
    const int axis = axis_operand(l, "dim", input->shape.rank);
    const shape lone = {1, {1}};
    const shape *from = input->shape.rank ? &input->shape : &lone;
    const shape *to = index->shape.rank ? &index->shape : &lone;
    const int64_t length = shape_length(to);
    bool fits = from->rank == to->rank;
    for (int d = 0; fits && d < to->rank; d++) fits = d == axis || to->size[d] <= from->size[d];
    if (!fits && length > 0)
        REFUSE(l, WICK_INVALID, "an 'index' of shape %s does not go with an 'input' of shape %s",
               shape_print(&index->shape).text, shape_print(&input->shape).text);

    expr *at = converted(l, index, DTYPE_I64).real;
    // An index that is expanded over whole rows is checked once for each row.
    const shape own = length > 0 ? own_shape_of(index, -1, false) : *to;
    expr *valid = is_in_range(l, corner(l, at, to, &own), expr_number(l->pool, TYPE_I32, 1),
                              from->size[axis], shape_length(&own));
    valid = stretched(l, valid, &own, to);
    parts data =
        real_parts(nan_unless(l, valid, gathered(l, input->data.real, from, axis, at, to)));
    if (input->data.imaginary)
        data.imaginary = gathered(l, input->data.imaginary, from, axis, at, to);
    return new_tensor(l, input->dtype, &index->shape, data);
}
