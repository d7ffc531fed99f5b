// view_as_real and view_as_complex: a complex number as a pair along a last axis of two.
#include "compiler/fuse/lower/indexing.h"

static parts take_pairs(lowering *l, const copied_view *of) {
    const int64_t length = shape_length(&of->source->shape);
    const shape numbers = {2, {length, 1}}, pairs = {2, {length, 2}};
    const parts whole = of->source->data;
    return real_parts(RECIPE(l, "x == 0 ? y : z", coordinate_on(l, &pairs, 1),
                             stretched(l, whole.real, &numbers, &pairs),
                             stretched(l, whole.imaginary, &numbers, &pairs)));
}

static parts take_numbers(lowering *l, const copied_view *of) {
    const int64_t length = shape_length(&of->view->shape);
    const dims every_other = dims_merged(1, &length, &(int64_t){2});
    expr *pairs = of->source->data.real;
    return (parts){expr_view(l->pool, pairs, &every_other, 0),
                   expr_view(l->pool, pairs, &every_other, 1)};
}

static value *finished(lowering *l, copied_view made) {
    made.view->data = made.take(l, &made);
    note_copied_view(l, made);
    return made.view;
}

// Eager's conjugate is only a flag on the same memory.
static bool is_conjugate(const lowering *l, const value *input) {
    for (size_t i = 0; i < l->copied_view_count; i++)
        if (l->copied_views[i].view == input->base && l->copied_views[i].op == OP_conj) return true;
    return false;
}

value *lower_view_as_real(lowering *l) {
    value *input = tensor_operand(l, "input");
    if (!is_complex(input->dtype)) REFUSE(l, WICK_INVALID, "'input' must be complex");
    if (is_conjugate(l, input)) REFUSE(l, WICK_INVALID, "'input' is an unresolved conjugate");
    if (input->shape.rank == WICK_MAX_RANK)
        REFUSE(l, WICK_LIMIT, "a tensor has at most %d dimensions", WICK_MAX_RANK);
    shape pairs = input->shape;
    pairs.size[pairs.rank++] = 2;
    value *view = new_tensor(l, dtype_real_part(input->dtype), &pairs, (parts){0});
    for (int d = 0; d < input->shape.rank; d++) view->strides[d] = 2 * input->strides[d];
    view->offset = 2 * input->offset;
    return finished(l, (copied_view){.view = view, .source = input, .take = take_pairs});
}

static void take_halved_strides(lowering *l, const value *input, value *view) {
    bool fits = input->strides[view->shape.rank] == 1 && input->offset % 2 == 0;
    for (int d = 0; d < view->shape.rank; d++) {
        fits &= input->strides[d] % 2 == 0;
        view->strides[d] = input->strides[d] / 2;
    }
    if (!fits)
        REFUSE(l, WICK_INVALID, "the last stride must be 1, and the others and the offset even");
    view->offset = input->offset / 2;
}

value *lower_view_as_complex(lowering *l) {
    value *input = tensor_operand(l, "input");
    if (input->dtype != DTYPE_F32 && input->dtype != DTYPE_F64)
        REFUSE(l, WICK_UNSUPPORTED, "it takes only float32 and float64");
    shape numbers = input->shape;
    if (numbers.rank == 0 || numbers.size[numbers.rank - 1] != 2)
        REFUSE(l, WICK_INVALID, "the last axis must have a size of 2");
    numbers.rank--;
    value *view = new_tensor(l, dtype_complex_of(input->dtype), &numbers, (parts){0});
    // Where the results' layouts are declared, no intermediate value has to be a view.
    if (!l->call->graph->lays_out_as_declared) take_halved_strides(l, input, view);
    return finished(l, (copied_view){.view = view, .source = input, .take = take_numbers});
}
