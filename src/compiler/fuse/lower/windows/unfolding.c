// The backward pass of `unfold`, which adds each window's gradient back where the window lay.
#include "compiler/fuse/lower/windows/pooling.h"

typedef struct unfolding {
    expr *gradient;
    shape windows; // What comes before the axis, the windows, what follows, and their elements.
} unfolding;

// The sweep is over a pool along the middle of three axes.
static expr *gradient_of_tap(sweep *s, void *context) {
    const unfolding *given = context;
    const selector selectors[] = {
        {.axis = 0}, {.index = s->taps[0].index}, {.axis = 2}, {.index = s->taps[0].place}};
    return taken(s->l, given->gradient, &given->windows, selectors, &s->points);
}

value *lower_unfold_backward(lowering *l) {
    shape input = {0};
    input.rank = integers_operand(l, "input_size", input.size);
    const value *given = tensor_operand(l, "grad_output");
    value *result = new_tensor(l, given->dtype, &input, (parts){0});
    if (input.rank == 0 || input.rank == WICK_MAX_RANK || shape_length(&input) == 0)
        REFUSE(l, WICK_UNSUPPORTED, "the input must have elements, and from 1 to 15 dimensions");
    const int axis = axis_operand(l, "dim", input.rank);
    const int64_t size = integer_operand(l, "size"), length = input.size[axis];
    const int64_t step = min_i64(integer_operand(l, "step"), length);
    if (size == 0) REFUSE(l, WICK_UNSUPPORTED, "the windows are empty");
    if (size < 0 || size > length || step < 1)
        REFUSE(l, WICK_INVALID, "'size' must fit the input, and 'step' must be positive");

    const int64_t count = (length - size) / step + 1, after = result->strides[axis];
    shape wanted = input;
    wanted.size[axis] = count;
    wanted.size[wanted.rank++] = size;
    const int64_t before = shape_length(&input) / length / after;
    unfolding all = {gradient_operand(l, &wanted, given->dtype), {4, {before, count, after, size}}};

    const pooling pool = {
        .rank = 2,
        .axes = {{.in = length, .out = count, .kernel = size, .stride = step, .dilation = 1},
                 {.in = after, .out = after, .kernel = 1, .stride = 1, .dilation = 1}}};
    const window over = pool_backward_window(&pool);
    sweep s = sweep_of(l, &over, &(shape){3, {before, count, after}});
    result->data.real = combine_taps(&s, WICK_SUM, gradient_of_tap, &all);
    return result;
}
