// Padding with a tensor's own elements: mirrored, repeated from the edge, or wrapped round.
#include "compiler/fuse/lower/windows/window.h"

typedef enum border_mode { REFLECT, REPLICATE, CIRCULAR } border_mode;

// A negative width cuts off.
typedef struct border_axis {
    border_mode mode;
    int64_t size, before, after;
} border_axis;

typedef struct borders {
    int rank;
    border_axis axes[WINDOW_MAX_RANK];
    shape padded;
} borders;

static int64_t padded_size(const border_axis *axis) {
    return axis->before + axis->size + axis->after;
}

// An index is clamped when it is read, which is all that replicating takes.
static tap forward_tap(lowering *l, const window_axis *along, expr *at, expr *counter) {
    (void)counter;
    const border_axis *axis = along->rule;
    expr *index = apply2(l, PRIM_sub, at, on_axis(l, along, axis->before));
    if (axis->mode == REFLECT)
        index = RECIPE(l, "x < 0 ? -x : x > y ? y + y - x : x", index,
                       on_axis(l, along, axis->size - 1));
    if (axis->mode == CIRCULAR) {
        // It is what is left after cutting that wraps round.
        const int64_t start = max_i64(-axis->before, 0), end = axis->size + min_i64(axis->after, 0);
        index = RECIPE(l, "x < y ? x + (z - y) : x >= z ? x - (z - y) : x", index,
                       on_axis(l, along, start), on_axis(l, along, end));
    }
    return (tap){.index = index};
}

// The first and the last element are read by all of the padding beside them.
static tap_range copies_of(lowering *l, const window_axis *along, expr *at) {
    const border_axis *axis = along->rule;
    expr *own = apply2(l, PRIM_add, at, on_axis(l, along, axis->before));
    expr *size = on_axis(l, along, padded_size(axis));
    return (tap_range){
        RECIPE(l, "x > 0 ? max(y, 0) : 0", at, own),
        RECIPE(l, "x < y ? min(z + 1, w) : w", at, on_axis(l, along, axis->size - 1), own, size)};
}

// Tap 0 is the element itself, and taps 1 and 2 are its images in the first and the last element.
// If no element has both images, tap 1 is whichever it has.
static tap mirrored_tap(lowering *l, const window_axis *along, expr *at, expr *counter) {
    const border_axis *axis = along->rule;
    expr *before = on_axis(l, along, axis->before), *last = on_axis(l, along, axis->size - 1);
    expr *is_in_first = along->most_taps == 2 ? RECIPE(l, "x > 0 & x <= y", at, before)
                                              : RECIPE(l, "x == 1", counter);
    expr *mirror = RECIPE(l, "y ? 0 : x", last, is_in_first);
    expr *index = RECIPE(l, "w + (y == 0 ? x : z + z - x)", at, counter, mirror, before);
    expr *is_inside = RECIPE(l, "x >= 0 & x < y", index, on_axis(l, along, padded_size(axis)));
    expr *is_used = RECIPE(l, "x == 0 ? w : w & y != z", counter, at, mirror, is_inside);
    // An unused tap stays beside the element, where the memory has just been read.
    return (tap){.index = RECIPE(l, "y ? x : z + w", index, is_used, at, before),
                 .is_used = is_used};
}

static window_axis axis_of(const border_axis *axis, bool is_backward) {
    if (axis->before == 0 && axis->after == 0) return repeating_axis(axis->size, 1);
    const int64_t padded = padded_size(axis);
    window_axis made = {.from = is_backward ? padded : axis->size,
                        .to = is_backward ? axis->size : padded,
                        .type = index_type(3 * axis->size + abs_i64(axis->before) + padded),
                        .most_taps = 1,
                        .usual_taps = 1,
                        .rule = axis};
    if (!is_backward) {
        made.tap_at = forward_tap;
        return made;
    }
    const int64_t before = max_i64(axis->before, 0), after = max_i64(axis->after, 0);
    made.usual_taps = (double)padded / (double)axis->size;
    if (axis->mode == REFLECT) {
        made.most_taps = before + after < axis->size - 1 ? 2 : 3;
        made.tap_at = mirrored_tap;
    } else {
        made.most_taps = 1 + (axis->size == 1 ? before + after : max_i64(before, after));
        made.range_at = copies_of;
    }
    return made;
}

static expr *through_borders(lowering *l, const borders *all, bool is_backward, expr *source,
                             const shape *from) {
    const value *given = tensor_operand(l, is_backward ? "grad_output" : "input");
    window over = {.rank = all->rank, .tensor = given};
    for (int d = 0; d < all->rank; d++) over.axes[d] = axis_of(&all->axes[d], is_backward);
    return window_sum(l, &over, source, from);
}

static void check_widths(lowering *l, const border_axis *axis) {
    const int64_t widest = max_i64(axis->before, axis->after);
    const int64_t narrowest = min_i64(axis->before, axis->after);
    if (widest > SHAPE_MAX_LENGTH || narrowest < -SHAPE_MAX_LENGTH)
        REFUSE(l, WICK_LIMIT, "a width is at most 2^48");
    if (axis->mode != REPLICATE && widest > axis->size - (axis->mode == REFLECT))
        REFUSE(l, WICK_INVALID, "the padding is wider than the input can fill");
    if (padded_size(axis) < 0) REFUSE(l, WICK_INVALID, "the padding cuts off more than there is");
    // Eager's kernels disagree on these, and some read memory that they should not.
    const int64_t kept = axis->size + min_i64(axis->before, 0) + min_i64(axis->after, 0);
    if (kept <= 0 || (axis->mode == CIRCULAR && widest > kept))
        REFUSE(l, WICK_UNSUPPORTED, "the padding cuts off what it would be filled from");
}

static const borders *border_operands(lowering *l, const value *input) {
    const bool is_circular = l->op == OP__pad_circular;
    const char *name = is_circular ? "pad" : "padding";
    int64_t widths[WICK_MAX_RANK];
    const int count = integers_operand(l, name, widths);
    borders *all = ARENA_NEW(l->memory, borders, 1);
    *all = (borders){.rank = is_circular ? count / 2 : spatial_rank(l), .padded = input->shape};
    if (count != 2 * all->rank || all->rank < 1 || all->rank > WINDOW_MAX_RANK)
        REFUSE(l, WICK_INVALID, "'%s' must have two widths for each axis that is padded", name);
    require_spatial(l, &input->shape, "input", all->rank);

    const bool reflects = strstr(ops[l->op].name, "reflection");
    for (int back = 1; back <= all->rank; back++) {
        border_axis *axis = &all->axes[all->rank - back];
        int64_t *size = &all->padded.size[input->shape.rank - back];
        *axis = (border_axis){.mode = is_circular ? CIRCULAR
                                      : reflects  ? REFLECT
                                                  : REPLICATE,
                              .size = *size,
                              .before = widths[2 * back - 2],
                              .after = widths[2 * back - 1]};
        check_widths(l, axis);
        *size = padded_size(axis);
    }
    return all;
}

static value *laid_out(const lowering *l, value *result, const value *input, int rank) {
    if (l->op == OP__pad_circular || rank == 1 || !l->call->target->eager.padding_keeps_format)
        return result;
    // Eager takes a lone volume for a batch of images.
    return keeping_format(result, input, input->shape.rank == 4 ? 2 : rank);
}

value *lower_border(lowering *l) {
    const value *input = tensor_operand(l, "input");
    if (input->dtype == DTYPE_BOOL && l->op != OP__pad_circular)
        REFUSE(l, WICK_INVALID, "it does not take bool");
    const borders *all = border_operands(l, input);
    parts data = real_parts(through_borders(l, all, false, input->data.real, &input->shape));
    if (input->data.imaginary)
        data.imaginary = through_borders(l, all, false, input->data.imaginary, &input->shape);
    return laid_out(l, new_tensor(l, input->dtype, &all->padded, data), input, all->rank);
}

value *lower_border_backward(lowering *l) {
    const value *input = tensor_operand(l, "input");
    const borders *all = border_operands(l, input);
    expr *gradient = gradient_operand(l, &all->padded, input->dtype);
    expr *sum = through_borders(l, all, true, gradient, &all->padded);
    return laid_out(l, new_tensor(l, input->dtype, &input->shape, real_parts(sum)), input,
                    all->rank);
}
