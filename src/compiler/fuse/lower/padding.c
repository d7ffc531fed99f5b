// Padding, and writing into a slice of a copy. Both are a `cat` of three pieces along an axis,
// unless the slice has a step.
#include "compiler/fuse/lower/windows/window.h"

// A tensor's data, with one axis in hand.
typedef struct block {
    expr *data;
    shape shape;
    int axis;
} block;

static block part_of(lowering *l, block whole, int64_t start, int64_t count) {
    int64_t strides[WICK_MAX_RANK];
    strides_contiguous(&whole.shape, strides);
    whole.shape.size[whole.axis] = count;
    const dims window = dims_merged(whole.shape.rank, whole.shape.size, strides);
    whole.data = expr_view(l->pool, whole.data, &window, start * strides[whole.axis]);
    return whole;
}

static block joined(lowering *l, block before, block middle, block after) {
    const int axis = middle.axis;
    const int64_t sizes[] = {before.shape.size[axis], middle.shape.size[axis],
                             after.shape.size[axis]};
    middle.shape.size[axis] = sizes[0] + sizes[1] + sizes[2];
    if (!shape_is_valid(&middle.shape)) REFUSE(l, WICK_LIMIT, "the result has over 2^48 elements");
    middle.data = concatenated(l, (expr *[]){before.data, middle.data, after.data}, sizes, 3,
                               &middle.shape, axis);
    return middle;
}

// A negative width cuts off.
static block padded(lowering *l, block inner, const int64_t widths[2], expr *fill) {
    const int64_t size = inner.shape.size[inner.axis];
    block sides[2] = {inner, inner};
    for (int i = 0; i < 2; i++) {
        if (widths[i] < -size || widths[i] > SHAPE_MAX_LENGTH)
            REFUSE(l, WICK_INVALID, "a width in 'pad' does not fit the input");
        sides[i].data = fill;
        sides[i].shape.size[inner.axis] = max_i64(widths[i], 0);
    }
    const int64_t start = max_i64(-widths[0], 0), kept = size - start - max_i64(-widths[1], 0);
    if (kept < 0) REFUSE(l, WICK_INVALID, "'pad' cuts off more than there is");
    return joined(l, sides[0], part_of(l, inner, start, kept), sides[1]);
}

value *lower_pad(lowering *l) {
    const value *input = tensor_operand(l, "input");
    if (is_complex(input->dtype)) REFUSE(l, WICK_UNSUPPORTED, "it does not take complex numbers");
    int64_t widths[WICK_MAX_RANK];
    const int count = integers_operand(l, "pad", widths);
    if (count % 2 != 0 || count / 2 > input->shape.rank)
        REFUSE(l, WICK_INVALID, "'pad' must have two widths for each of the last few dimensions");
    if (operand(l, "value")->kind != VALUE_NUMBER)
        REFUSE(l, WICK_INVALID, "'value' must be a number");
    expr *fill = narrowed(l, coefficient(l, "value", input->dtype, &(shape){0}), input->dtype);
    block whole = {input->data.real, input->shape, input->shape.rank};
    bool grows = false;
    for (int i = 0; i < count; i += 2) {
        whole.axis--;
        whole = padded(l, whole, widths + i, fill);
        grows |= widths[i] > 0 || widths[i + 1] > 0;
    }
    value *result = new_tensor(l, input->dtype, &whole.shape, real_parts(whole.data));
    if (grows)
        strides_of_format(&whole.shape, strides_suggested_format(&input->shape, input->strides),
                          result->strides);
    else
        strides_preserved(&whole.shape, input->strides, result->strides);
    return result;
}

// `whole`, with the elements of `part` at `start` and at each `step` after it.
static expr *interleaved(lowering *l, block whole, block part, int64_t start, int64_t step) {
    const int64_t size = whole.shape.size[whole.axis], count = part.shape.size[whole.axis];
    const compute_type type = index_type(size);
    expr *first = expr_cast(l->pool, expr_known(l->pool, start), type);
    int64_t strides[WICK_MAX_RANK];
    strides_contiguous(&whole.shape, strides);
    if (size == count * step) {
        // Every run of `step` has one element of the part, so a view repeats that over the run.
        const int64_t inner = strides[whole.axis];
        const shape runs = {3, {shape_length(&part.shape) / inner, step, inner}};
        expr *repeated = stretched(l, part.data, &(shape){3, {runs.size[0], 1, inner}}, &runs);
        return RECIPE(l, "x == y ? z : w", expr_cast(l->pool, coordinate_on(l, &runs, 1), type),
                      first, repeated, whole.data);
    }
    expr *at = expr_cast(l->pool, coordinate_on(l, &whole.shape, whole.axis), type);
    expr *distance = apply2(l, PRIM_sub, at, first);
    expr *last = expr_cast(l->pool, expr_known(l->pool, count - 1), type);
    expr *index = RECIPE(l, "min(x, y)", divided(l, RECIPE(l, "max(x, 0)", distance), step), last);
    selector selectors[WICK_MAX_RANK];
    for (int d = 0; d < whole.shape.rank; d++) selectors[d] = (selector){.axis = d};
    selectors[whole.axis].index = index;
    expr *is_chosen = RECIPE(l, "x * y == z", index,
                             expr_cast(l->pool, expr_known(l->pool, step), type), distance);
    return apply3(l, PRIM_select, is_chosen,
                  taken(l, part.data, &part.shape, selectors, &whole.shape), whole.data);
}

value *lower_scatter_slice(lowering *l) {
    const value *input = tensor_operand(l, "input"), *source = tensor_operand(l, "src");
    if (is_complex(input->dtype)) REFUSE(l, WICK_UNSUPPORTED, "it does not take complex numbers");
    // The operands that say where are named as those of `select` and `slice`.
    const value *place = l->op == OP_select_scatter ? lower_select(l) : lower_slice(l);
    if (!shape_equal(&source->shape, &place->shape)) refuse_shape(l, source, "src", &place->shape);
    value *result = blank_tensor(l, input->dtype);
    result->data = input->data;
    if (shape_length(&place->shape) == 0) return result;

    const block whole = {input->data.real, input->shape, axis_operand(l, "dim", input->shape.rank)};
    int64_t strides[WICK_MAX_RANK];
    strides_contiguous(&input->shape, strides);
    const int64_t start = place->window_offset / strides[whole.axis];
    const int64_t count = l->op == OP_select_scatter ? 1 : place->shape.size[whole.axis];
    block middle = whole;
    middle.data = cast(l, source, input->dtype).real;
    middle.shape.size[whole.axis] = count;
    const bool has_step = l->op == OP_slice_scatter && operand(l, "step")->kind != VALUE_NONE;
    const int64_t step = has_step && count > 1 ? integer_operand(l, "step") : 1;
    if (step > 1) {
        result->data.real = interleaved(l, whole, middle, start, step);
        return result;
    }
    const block rest =
        part_of(l, whole, start + count, input->shape.size[whole.axis] - start - count);
    result->data.real = joined(l, part_of(l, whole, 0, start), middle, rest).data;
    return result;
}
