// The negative log-likelihood, which with a log-softmax is the cross-entropy.
#include "compiler/fuse/lower/lower.h"

// PyTorch's numbers for a loss's `reduction`.
enum { LOSS_NONE, LOSS_MEAN, LOSS_SUM };

typedef struct loss {
    const value *input;
    int64_t reduction;
    shape scores, targets; // Samples by classes by pixels, and the same with one class.
    shape result;
    expr *target, *is_counted, *is_valid, *weight; // For each target.
} loss;

// The input's shape without its classes.
static shape targets_of(lowering *l, const value *input, const value *target) {
    const bool is_of_images = l->op == OP_nll_loss2d_forward || l->op == OP_nll_loss2d_backward;
    const shape *of = &input->shape;
    if (is_of_images ? of->rank != 4 : of->rank < 1 || of->rank > 2)
        REFUSE(l, WICK_INVALID, "'input' must have %s dimensions", is_of_images ? "4" : "1 or 2");
    if (target->dtype != DTYPE_I64 && (target->dtype != DTYPE_U8 || is_of_images))
        REFUSE(l, WICK_INVALID, "'target' must be int64, but is %s", dtypes[target->dtype].name);
    shape wanted = {of->rank - 1, {of->size[0]}};
    for (int d = 1; d < wanted.rank; d++) wanted.size[d] = of->size[d + 1];
    const bool fits = is_of_images ? shape_equal(&target->shape, &wanted)
                                   : target->shape.rank <= 1 &&
                                         shape_length(&target->shape) == shape_length(&wanted);
    if (!fits)
        REFUSE(l, WICK_INVALID, "a 'target' of shape %s does not go with an 'input' of shape %s",
               shape_print(&target->shape).text, shape_print(of).text);
    return wanted;
}

static loss read_loss(lowering *l) {
    const value *input = tensor_operand(l, "input"), *target = tensor_operand(l, "target");
    require_real_floats(l, input->dtype);
    const shape each = targets_of(l, input, target);
    const int64_t batch = each.rank ? each.size[0] : 1, classes = input->shape.size[each.rank > 0];
    const int64_t pixels = each.rank == 3 ? each.size[1] * each.size[2] : 1, rows = batch * pixels;
    loss made = {.input = input,
                 .reduction = integer_operand(l, "reduction"),
                 .scores = {3, {batch, classes, pixels}},
                 .targets = {3, {batch, 1, pixels}},
                 .target = converted(l, target, DTYPE_I64).real};
    if (made.reduction < LOSS_NONE || made.reduction > LOSS_SUM)
        REFUSE(l, WICK_INVALID, "'reduction' must be 0 (none), 1 (mean) or 2 (sum)");
    if (made.reduction == LOSS_NONE) made.result = each;

    made.is_counted =
        apply2(l, PRIM_ne, made.target, coefficient(l, "ignore_index", DTYPE_I64, &made.targets));
    made.is_valid = is_in_range(l, made.target, made.is_counted, classes, rows);
    const shape each_class = {1, {classes}};
    expr *weights = optional_tensor(l, "weight", input->dtype, &each_class);
    made.weight = weights ? gathered(l, weights, &each_class, 0, made.target, &(shape){1, {rows}})
                          : expr_number(l->pool, type_of_dtype(input->dtype), 1);
    return made;
}

value *lower_nll_loss(lowering *l) {
    const loss of = read_loss(l);
    const dtype type = of.input->dtype;
    expr *score = gathered(l, of.input->data.real, &of.scores, 1, of.target, &of.targets);
    expr *terms =
        RECIPE(l, "z ? -x * y : 0", nan_unless(l, of.is_valid, score), of.weight, of.is_counted);
    expr *total_weight = expr_number(l->pool, terms->type, 0);
    if (of.result.rank == 0) {
        const scope all = scope_of_axes(&of.targets, 0, 3);
        const int64_t rows = shape_length(&of.targets);
        expr *weights = RECIPE(l, "y ? x : 0", of.weight, of.is_counted);
        total_weight = reduce(l, expr_with_length(l->pool, weights, rows), &all, WICK_SUM);
        terms = reduce(l, expr_with_length(l->pool, terms, rows), &all, WICK_SUM);
        if (of.reduction == LOSS_MEAN) terms = apply2(l, PRIM_div, terms, total_weight);
    }
    value *const items[] = {new_tensor(l, type, &of.result, real_parts(terms)),
                            new_tensor(l, type, &(shape){0}, real_parts(total_weight))};
    return new_list(l, items, COUNT_OF(items));
}

value *lower_nll_loss_backward(lowering *l) {
    const loss of = read_loss(l);
    const dtype type = of.input->dtype;
    expr *gradient = reshaped_tensor(l, "grad_output", type, &of.result);
    if (of.reduction == LOSS_MEAN)
        gradient = apply2(l, PRIM_div, gradient, coefficient(l, "total_weight", type, &(shape){0}));
    gradient = stretched(l, gradient, of.result.rank ? &of.targets : &of.result, &of.targets);
    gradient = RECIPE(l, "z ? -x * y : 0", gradient, of.weight, of.is_counted);

    const shape classes = {2, {of.scores.size[1], 1}};
    // A target that this would cut short is either ignored or refused.
    const compute_type narrow = index_type(classes.size[0]);
    expr *target = expr_cast(l->pool, of.target, narrow);
    expr *numbers = expr_cast(l->pool, expr_index(l->pool, classes.size[0]), narrow);
    expr *class = stretched(l, numbers, &classes, &of.scores);
    expr *spread_out = RECIPE(l, "y == z ? x : 0", stretched(l, gradient, &of.targets, &of.scores),
                              class, stretched(l, target, &of.targets, &of.scores));
    return new_tensor(l, type, &of.input->shape, real_parts(spread_out));
}
