// Copies that reverse or repeat a tensor's elements. To the fuser they are views.
#include "compiler/fuse/lower/lower.h"

static parts viewed(lowering *l, parts data, const dims *layout, int64_t offset) {
    const dims merged = dims_merged(layout->rank, layout->size, layout->stride);
    data.real = expr_view(l->pool, data.real, &merged, offset);
    if (data.imaginary) data.imaginary = expr_view(l->pool, data.imaginary, &merged, offset);
    return data;
}

value *lower_flip(lowering *l) {
    const value *input = tensor_operand(l, "input");
    int64_t axes[WICK_MAX_RANK], offset = 0;
    const int count = integers_operand(l, "dims", axes);
    dims layout = {.rank = input->shape.rank};
    memcpy(layout.size, input->shape.size, sizeof layout.size);
    strides_contiguous(&input->shape, layout.stride);
    bool is_named[WICK_MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        const int axis = checked_axis(l, axes[i], input->shape.rank);
        if (is_named[axis]) REFUSE(l, WICK_INVALID, "'dims' names dimension %d twice", axis);
        is_named[axis] = true;
        if (layout.size[axis] <= 1) continue;
        offset += (layout.size[axis] - 1) * layout.stride[axis];
        layout.stride[axis] = -layout.stride[axis];
    }
    value *result = blank_tensor(l, input->dtype);
    result->data = viewed(l, input->data, &layout, offset);
    return result;
}

// Repeats every run of `run` elements of `tensor`, which makes one of its axes longer.
static void repeat_runs(lowering *l, value *tensor, int axis, int64_t run, int64_t count) {
    const int64_t length = shape_length(&tensor->shape);
    int64_t *size = &tensor->shape.size[axis];
    if (count < 0) REFUSE(l, WICK_INVALID, "a count of repeats must not be negative");
    if (__builtin_mul_overflow(*size, count, size) || !shape_is_valid(&tensor->shape))
        REFUSE(l, WICK_LIMIT, "the result has over 2^48 elements");
    const dims layout = {3, {length / max_i64(run, 1), count, run}, {run, 0, 1}};
    tensor->data = viewed(l, tensor->data, &layout, 0);
    strides_contiguous(&tensor->shape, tensor->strides);
}

// The counts go with the last axes. `tile` takes fewer than there are axes, and `repeat` does not.
value *lower_repeat(lowering *l) {
    const value *input = tensor_operand(l, "input");
    int64_t counts[WICK_MAX_RANK];
    const int count = integers_operand(l, l->op == OP_tile ? "dims" : "repeats", counts);
    if (l->op == OP_repeat && count < input->shape.rank)
        REFUSE(l, WICK_INVALID, "'repeats' must have a count for each of the input's dimensions");
    shape widened = {.rank = (int)max_i64(count, input->shape.rank)};
    const int added = widened.rank - input->shape.rank;
    for (int d = 0; d < widened.rank; d++)
        widened.size[d] = d < added ? 1 : input->shape.size[d - added];

    value *result = new_tensor(l, input->dtype, &widened, input->data);
    for (int back = 1; back <= count; back++) {
        const int axis = widened.rank - back;
        repeat_runs(l, result, axis, result->strides[axis] * widened.size[axis],
                    counts[count - back]);
    }
    return result;
}

value *lower_repeat_interleave(lowering *l) {
    const value *input = tensor_operand(l, "input");
    if (operand(l, "repeats")->kind == VALUE_TENSOR)
        REFUSE(l, WICK_UNSUPPORTED, "'repeats' must be one number");
    const bool flattens = operand(l, "dim")->kind == VALUE_NONE;
    if (!flattens && input->shape.rank == 0) REFUSE_BECAUSE(l, INDEX, "'input' has no dimensions");
    const shape flat = {1, {shape_length(&input->shape)}};
    value *result = new_tensor(l, input->dtype, flattens ? &flat : &input->shape, input->data);
    const int axis = flattens ? 0 : axis_operand(l, "dim", input->shape.rank);
    repeat_runs(l, result, axis, result->strides[axis], integer_operand(l, "repeats"));
    if (operand(l, "output_size")->kind != VALUE_NONE &&
        integer_operand(l, "output_size") != result->shape.size[axis])
        REFUSE(l, WICK_INVALID, "'output_size' is not the size of the result");
    return result;
}
