// Fits a gradient to the tensor that it is of, by undoing a broadcast and a promotion.
#include "compiler/fuse/lower/lower.h"

value *lower_sum_to_size(lowering *l) {
    value *input = tensor_operand(l, "input");
    shape to = {0};
    to.rank = integers_operand(l, "size", to.size);
    shape both = to;
    if (!shape_is_valid(&to) || !shape_broadcast(&both, &input->shape) ||
        !shape_equal(&both, &input->shape))
        REFUSE(l, WICK_INVALID, "the shape %s does not expand to %s", shape_print(&to).text,
               shape_print(&input->shape).text);
    if (shape_equal(&to, &input->shape)) return input;

    const int leading = input->shape.rank - to.rank;
    scope over = scope_of_axes(&input->shape, 0, leading);
    for (int d = 0; d < to.rank; d++) over.reduced[leading + d] = to.size[d] == 1;
    const dtype type = dtypes[input->dtype].kind < WICK_FLOAT ? DTYPE_I64 : input->dtype;
    parts data = converted(l, input, type);
    data.real = reduce(l, data.real, &over, WICK_SUM);
    if (data.imaginary) data.imaginary = reduce(l, data.imaginary, &over, WICK_SUM);
    return new_tensor(l, type, &to, data);
}

static bool computes_in_float32(dtype type) {
    return type == DTYPE_F16 || type == DTYPE_BF16 || type == DTYPE_F32;
}

value *lower_unrounded_as(lowering *l) {
    value *input = tensor_operand(l, "input");
    const dtype type = tensor_operand(l, "other")->dtype;
    if (type == input->dtype) return input;
    const bool keeps_data = computes_in_float32(type) && computes_in_float32(input->dtype);
    const parts data = keeps_data ? input->data : cast(l, input, type);
    value *result = new_tensor(l, type, &input->shape, data);
    strides_preserved(&input->shape, input->strides, result->strides);
    return result;
}
