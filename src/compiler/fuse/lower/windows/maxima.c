// Max pools, sliding and adaptive. Of equal elements the first is chosen, and of NaNs the last.
//
// A chosen element is named by a label: its index in the input's plane, as ATen has it, or its
// offset in the kernel, which takes one byte to keep for the backward pass.
#include "compiler/fuse/lower/indexing.h"
#include "compiler/fuse/lower/windows/pooling.h"

enum { MOST_OFFSETS = 256 };

typedef struct search {
    const pooling *pool;
    bool has_offsets;
    expr *source;
    expr *maxima, *labels; // One for each window.
} search;

static int64_t plane_length(const pooling *pool) {
    int64_t length = 1;
    for (int d = 0; d < pool->rank; d++) length *= pool->axes[d].in;
    return length;
}

// What the tap in hand adds to its label along one axis. Labels rise in the order of the taps.
static expr *label_on_axis(const sweep *s, const search *find, int axis) {
    lowering *l = s->l;
    const compute_type type = find->has_offsets ? TYPE_I32 : index_type(plane_length(find->pool));
    expr *digit = find->has_offsets ? s->taps[axis].place : s->taps[axis].index;
    digit = expr_cast(l->pool, digit, type);
    if (axis == find->pool->rank - 1) return digit;
    int64_t unit = 1;
    for (int d = axis + 1; d < find->pool->rank; d++)
        unit *= find->has_offsets ? find->pool->axes[d].kernel : find->pool->axes[d].in;
    return apply2(l, PRIM_mul, digit,
                  find->has_offsets ? expr_integer(l->pool, type, unit)
                                    : expr_cast(l->pool, expr_known(l->pool, unit), type));
}

static expr *label_of_tap(const sweep *s, const search *find) {
    expr *label = label_on_axis(s, find, 0);
    for (int d = 1; d < find->pool->rank; d++)
        label = apply2(s->l, PRIM_add, label, label_on_axis(s, find, d));
    return label;
}

typedef struct choice {
    expr *maximum, *label;
} choice;

static choice chosen_from(sweep *s, const search *find, int axis);

// The choice among the later axes, at the tap that is in hand on this one.
static choice chosen_at_tap(sweep *s, const search *find, int axis) {
    expr *label = label_on_axis(s, find, axis);
    if (axis == s->over->rank - 1) return (choice){at_tap(s, find->source), label};
    const choice later = chosen_from(s, find, axis + 1);
    return (choice){later.maximum, apply2(s->l, PRIM_add, label, later.label)};
}

// Each row of a window is searched by itself, so that windows which share a row can share that
// work. The maxima do not depend on the labels, which then cost nothing where they are not wanted.
static choice chosen_from(sweep *s, const search *find, int axis) {
    lowering *l = s->l;
    expr *is_empty = RECIPE(l, "x == 0", choose_tap(s, axis, 0));
    choice best = chosen_at_tap(s, find, axis);
    best.maximum = apply3(l, PRIM_select, is_empty,
                          expr_identity(l->pool, find->source->type, WICK_MAX), best.maximum);
    for (int64_t number = 1; number < s->over->axes[axis].most_taps; number++) {
        expr *is_used = choose_tap(s, axis, number);
        const choice next = chosen_at_tap(s, find, axis);
        expr *wins = RECIPE(l, "x > y | x != x", next.maximum, best.maximum);
        if (!expr_is_literal(is_empty, 0)) wins = apply2(l, PRIM_bit_or, wins, is_empty);
        if (!expr_is_literal(is_used, 1)) wins = apply2(l, PRIM_bit_and, wins, is_used);
        best.maximum = RECIPE(l, "z ? max(x, y) : x", best.maximum, next.maximum, is_used);
        best.label = apply3(l, PRIM_select, wins, next.label, best.label);
        is_empty = RECIPE(l, "y ? 0 : x", is_empty, is_used);
    }
    return best;
}

static expr *element_of_tap(sweep *s, void *context) {
    const search *find = context;
    return at_tap(s, find->source);
}

// The chosen tap has the greatest rank. A NaN's is its label, and a maximum's is -1 less its label.
static expr *rank_of_tap(sweep *s, void *context) {
    lowering *l = s->l;
    const search *find = context;
    expr *element = at_tap(s, find->source), *label = label_of_tap(s, find);
    expr *is_nan = apply2(l, PRIM_ne, element, element);
    expr *is_maximum = apply2(l, PRIM_eq, element, for_tap(s, find->maxima));
    return RECIPE(l, "y ? x : z ? -1 - x : w", label, is_nan, is_maximum,
                  expr_identity(l->pool, label->type, WICK_MAX));
}

static void find_maxima(lowering *l, search *find) {
    if (shape_length(&find->pool->output) == 0) {
        find->maxima = expr_number(l->pool, find->source->type, 0);
        find->labels = expr_number(l->pool, TYPE_I32, 0);
        return;
    }
    const window over = pool_window(find->pool);
    sweep s = sweep_of(l, &over, &find->pool->input);
    if (s.is_unrolled) {
        const choice best = chosen_from(&s, find, 0);
        find->maxima = best.maximum;
        find->labels = best.label;
        return;
    }
    find->maxima = combine_taps(&s, WICK_MAX, element_of_tap, find);
    find->labels = RECIPE(l, "x < 0 ? -1 - x : x", combine_taps(&s, WICK_MAX, rank_of_tap, find));
}

static int rank_of_pool(lowering *l, bool has_offsets) {
    if (!has_offsets) return spatial_rank(l);
    const int rank = operand(l, "kernel_size")->item_count;
    if (rank != 2 && rank != 3) REFUSE(l, WICK_INVALID, "'kernel_size' must be a list of 2 or 3");
    return rank;
}

static const pooling *max_operands(lowering *l, const shape *input, int rank, const char *source,
                                   bool has_offsets) {
    const pooling *pool = pooling_operands(l, input, rank, spatial_operand(l, source, rank));
    double offsets = 1;
    for (int d = 0; d < rank; d++) offsets *= (double)pool->axes[d].kernel;
    if (has_offsets && offsets > MOST_OFFSETS)
        REFUSE(l, WICK_INVALID, "a kernel with offsets has at most %d elements", MOST_OFFSETS);
    return pool;
}

static value *laid_out(const lowering *l, value *result, const value *model, int rank) {
    const bool is_contiguous = l->op == OP_max_pool1d ||
                               l->op == OP_adaptive_max_pool3d_with_indices ||
                               l->op == OP_adaptive_max_pool3d_backward;
    return is_contiguous ? result : keeping_format(result, model, rank);
}

value *lower_max_pool(lowering *l) {
    search find = {.has_offsets = l->op == OP_max_pool_with_offsets};
    const bool gives_labels = op_has(l->op, TRAIT_GIVES_LIST);
    const int rank = rank_of_pool(l, find.has_offsets);
    const value *input = spatial_operand(l, "input", rank);
    find.pool = max_operands(l, &input->shape, rank, "input", find.has_offsets);
    // Halves that eager would have rounded to a tie must be a tie here too.
    find.source = gives_labels && dtype_is_half(input->dtype)
                      ? narrowed(l, input->data.real, input->dtype)
                      : input->data.real;
    find_maxima(l, &find);

    const dtype label_type = find.has_offsets ? DTYPE_U8 : DTYPE_I64;
    expr *labels = expr_cast(l->pool, find.labels, type_of_dtype(label_type));
    value *results[] = {new_tensor(l, input->dtype, &find.pool->output, real_parts(find.maxima)),
                        new_tensor(l, label_type, &find.pool->output, real_parts(labels))};
    for (int i = 0; i < 2; i++) laid_out(l, results[i], input, rank);
    return gives_labels ? new_list(l, results, 2) : results[0];
}

// The source is the gradient, and the taps are the windows that reach over an element of the input.
static expr *gradient_if_chosen(sweep *s, void *context) {
    lowering *l = s->l;
    const search *find = context;
    const int64_t plane = plane_length(find->pool);
    const shape planes = {2, {shape_length(&s->to) / plane, plane}};
    expr *own =
        find->has_offsets ? label_of_tap(s, find) : for_tap(s, coordinate_on(l, &planes, 1));
    return RECIPE(l, "y == z ? x : 0", at_tap(s, find->source), at_tap(s, find->labels), own);
}

static expr *gathered_gradient(lowering *l, search *find) {
    const window over = pool_backward_window(find->pool);
    sweep s = sweep_of(l, &over, &find->pool->output);
    return combine_taps(&s, WICK_SUM, gradient_if_chosen, find);
}

// Indices that may be anything, which are checked, and then taken as eager takes them on the
// device.
static expr *gradient_at_any_indices(lowering *l, search *find, dtype type) {
    const int64_t plane = plane_length(find->pool), length = shape_length(&find->pool->output);
    const int64_t planes = shape_length(&find->pool->input) / plane;
    const bool slides = l->op == OP_max_pool2d_with_indices_backward ||
                        l->op == OP_max_pool3d_with_indices_backward;
    expr *is_used = slides ? RECIPE(l, "x != -1", find->labels) : expr_number(l->pool, TYPE_I32, 1);
    expr *is_valid = is_in_range(l, find->labels, is_used, plane, length);
    if (length == 0) return expr_number(l->pool, find->source->type, 0);
    if (l->op == OP_max_pool2d_with_indices_backward && l->call->target->eager.max_pool2d_gathers) {
        // There, a dilated window takes in the elements between its taps too.
        pooling solid = *find->pool;
        for (pool_axis *axis = solid.axes; axis < solid.axes + solid.rank; axis++) {
            axis->kernel = (axis->kernel - 1) * axis->dilation + 1;
            axis->dilation = 1;
        }
        return gathered_gradient(l, &(search){&solid, false, find->source, NULL, find->labels});
    }
    const shape windows = {2, {planes, length / planes}};
    expr *keys =
        RECIPE(l, "y & z ? x : w", find->labels, is_valid, is_used, expr_known(l->pool, plane));
    const scatter s = {.target = {2, {planes, plane}},
                       .is_keyed = {false, true},
                       .source = windows,
                       .axis = 1,
                       .key_shape = windows,
                       .keys = keys,
                       .dtype = type,
                       .how = COMBINE_SUM,
                       .includes_target = true};
    return scattered(l, &s, expr_number(l->pool, find->source->type, 0), find->source);
}

value *lower_max_pool_backward(lowering *l) {
    search find = {.has_offsets = l->op == OP_max_pool_with_offsets_backward};
    const int rank = rank_of_pool(l, find.has_offsets);
    const value *model = spatial_operand(l, find.has_offsets ? "grad_output" : "input", rank);
    shape input = model->shape;
    if (find.has_offsets) {
        input.rank = integers_operand(l, "input_size", input.size);
        require_spatial(l, &input, "input_size", rank);
    }
    find.pool = max_operands(l, &input, rank, "grad_output", find.has_offsets);
    find.source = gradient_operand(l, &find.pool->output, model->dtype);

    const char *name = find.has_offsets ? "offsets" : "indices";
    const dtype label_type = find.has_offsets ? DTYPE_U8 : DTYPE_I64;
    if (tensor_operand(l, name)->dtype != label_type)
        REFUSE(l, WICK_INVALID, "'%s' must be %s", name, dtypes[label_type].name);
    find.labels = optional_tensor(l, name, label_type, &find.pool->output);

    expr *sum = expr_number(l->pool, find.source->type, 0);
    if (!find.has_offsets && !flag_operand(l, "from_pool"))
        sum = gradient_at_any_indices(l, &find, model->dtype);
    else if (shape_length(&input) > 0)
        sum = gathered_gradient(l, &find);
    return laid_out(l, new_tensor(l, model->dtype, &input, real_parts(sum)), model, rank);
}
