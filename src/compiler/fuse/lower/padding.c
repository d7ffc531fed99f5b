// Padding, and writing into a slice of a copy. Both are a `cat` of three pieces along an axis.
#include "compiler/fuse/lower/lower.h"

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

value *lower_scatter_slice(lowering *l) {
    const value *input = tensor_operand(l, "input"), *source = tensor_operand(l, "src");
    if (is_complex(input->dtype)) REFUSE(l, WICK_UNSUPPORTED, "it does not take complex numbers");
    // The operands that say where are named as those of `select` and `slice`.
    const value *place = l->op == OP_select_scatter ? lower_select(l) : lower_slice(l);
    if (l->op == OP_slice_scatter && integer_operand(l, "step") != 1)
        REFUSE(l, WICK_UNSUPPORTED, "'step' must be 1");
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
    const block rest =
        part_of(l, whole, start + count, input->shape.size[whole.axis] - start - count);
    result->data.real = joined(l, part_of(l, whole, 0, start), middle, rest).data;
    return result;
}
