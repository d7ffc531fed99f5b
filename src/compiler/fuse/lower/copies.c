// Casts, copies and updates.
#include "compiler/fuse/lower/lower.h"

static int format_operand(lowering *l, const value *input, int if_none) {
    if (operand(l, "memory_format")->kind == VALUE_NONE) return if_none;
    const int64_t format = integer_operand(l, "memory_format");
    if (format < FORMAT_CONTIGUOUS || format > FORMAT_CHANNELS_LAST_3D)
        REFUSE(l, WICK_INVALID, "'memory_format' is not one of PyTorch's");
    const int rank = format == FORMAT_CHANNELS_LAST ? 4 : 5;
    if (format >= FORMAT_CHANNELS_LAST && input->shape.rank != rank)
        REFUSE(l, WICK_INVALID, "that memory format needs a tensor of %d dimensions", rank);
    return (int)format;
}

parts cast(lowering *l, const value *input, dtype type) {
    if (input->dtype == type) return input->data;
    value rounded = *input;
    if (dtype_is_half(input->dtype))
        rounded.data.real = narrowed(l, input->data.real, input->dtype);
    if (dtype_is_half(type)) rounded.data.real = ready_to_narrow(l, rounded.data.real);
    parts data = converted(l, &rounded, type);
    if (dtypes[type].kind == WICK_FLOAT) data.real = narrowed(l, data.real, type);
    return data;
}

static value *copy_as(lowering *l, const value *input, dtype type, int format) {
    value *result = new_tensor(l, type, &input->shape, cast(l, input, type));
    if (format == FORMAT_PRESERVE)
        strides_preserved(&input->shape, input->strides, result->strides);
    else
        strides_of_format(&input->shape, format, result->strides);
    return result;
}

value *lower_to(lowering *l) {
    value *input = numeric_operand(l, "input");
    const dtype type = dtype_operand(l, input->dtype);
    const int format = format_operand(l, input, FORMAT_PRESERVE);
    const bool keeps_layout = format == FORMAT_PRESERVE ||
                              format == strides_suggested_format(&input->shape, input->strides);
    if (input->kind == VALUE_TENSOR && type == input->dtype && keeps_layout &&
        !flag_operand(l, "copy"))
        return input;
    return copy_as(l, input, type, format);
}

value *lower_type_as(lowering *l) {
    value *input = tensor_operand(l, "input");
    const dtype type = tensor_operand(l, "other")->dtype;
    return type == input->dtype ? input : copy_as(l, input, type, FORMAT_PRESERVE);
}

value *lower_clone(lowering *l) {
    const value *input = tensor_operand(l, "input");
    return copy_as(l, input, input->dtype, format_operand(l, input, FORMAT_PRESERVE));
}

value *lower_contiguous(lowering *l) {
    value *input = tensor_operand(l, "input");
    int format = format_operand(l, input, FORMAT_CONTIGUOUS);
    if (format == FORMAT_PRESERVE) format = FORMAT_CONTIGUOUS;
    if (strides_have_format(&input->shape, input->strides, format)) return input;
    return copy_as(l, input, input->dtype, format);
}

value *lower_widen(lowering *l) {
    const value *input = tensor_operand(l, "input");
    const dtype type = dtype_is_narrow_float(input->dtype) ? DTYPE_F32 : input->dtype;
    value *result = copy_as(l, input, type, FORMAT_PRESERVE);
    result->data = input->data;
    return result;
}

value *lower_detach(lowering *l) {
    return tensor_operand(l, "input");
}

value *lower_copy(lowering *l) {
    const value *input = tensor_operand(l, "input");
    const value *source =
        l->op == OP_zero ? new_number(l, DTYPE_I64, real_parts(expr_number(l->pool, TYPE_I64, 0)))
                         : numeric_operand(l, l->op == OP_copy ? "src" : "value");
    if (l->op == OP_fill && source->shape.rank > 0) refuse_shape(l, source, "value", &(shape){0});
    value *result = copy_as(l, input, input->dtype, FORMAT_PRESERVE);
    const value *typed = new_tensor(l, input->dtype, &source->shape, cast(l, source, input->dtype));
    result->data = broadcast(l, typed, input->dtype, &input->shape);
    return result;
}

value *lower_skip_if(lowering *l) {
    const value *condition = numeric_operand(l, "condition");
    if (shape_length(&condition->shape) != 1)
        REFUSE(l, WICK_INVALID, "'condition' must have one element, but has the shape %s",
               shape_print(&condition->shape).text);
    expr *skips = converted(l, condition, DTYPE_BOOL).real;
    if (l->skip_condition) {
        skips = apply2(l, PRIM_bit_or, skips, l->skip_condition->data.real);
        l->per_position |= l->skip_condition->per_position;
    }
    l->skip_condition = new_tensor(l, DTYPE_BOOL, &(shape){0}, real_parts(skips));
    return new_value(l, VALUE_NONE);
}
