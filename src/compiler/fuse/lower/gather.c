// Reading at indices that are data.
#include "compiler/fuse/lower/lower.h"

#include <math.h>

// A gather copies the steps of its source, to do them where they are wanted. Past these, the source
// is stored and read back. Copying a gather doubles it, so a source that has one is allowed fewer.
enum { MOST_STEPS_FOLLOWED = 256, STEPS_OF_A_GATHER = 98, SPARE_STEPS_OF_A_GRAPH = 1024 };

static expr *times(lowering *l, expr *index, int64_t factor) {
    if (factor == 0 || factor == 1) return factor ? index : expr_number(l->pool, TYPE_I64, 0);
    return apply2(l, PRIM_mul, index, expr_known(l->pool, factor));
}

static expr *through_view(lowering *l, const expr *view, expr *place) {
    expr *inner = expr_known(l->pool, view->offset);
    for (int d = view->layout->rank - 1; d > 0; d--) {
        expr *size = expr_known(l->pool, view->layout->size[d]);
        expr *above = apply2(l, PRIM_div, place, size);
        expr *coordinate = RECIPE(l, "x - y * z", place, above, size);
        inner = apply2(l, PRIM_add, inner, times(l, coordinate, view->layout->stride[d]));
        place = above;
    }
    return apply2(l, PRIM_add, inner, times(l, place, view->layout->stride[0]));
}

static bool is_followed(const expr *source) {
    return !source->on_host && (source->kind == EXPR_VIEW || is_pointwise(source));
}

static bool is_on_memory(const expr *source) {
    return source->kind == EXPR_VIEW && source->operands[0]->kind == EXPR_MEMORY;
}

// What is left of `steps` after following all of `source`. It gives up once that is below 0.
static int steps_left_after(const expr *source, int steps) {
    if (!is_followed(source) || is_on_memory(source)) return steps;
    steps -= source->kind == EXPR_GATHER ? STEPS_OF_A_GATHER : 1;
    for (int i = 0; i < pointwise_operands(source) && steps >= 0; i++)
        steps = steps_left_after(source->operands[i], steps);
    return steps;
}

// `source` at the index `place`. Pointwise work is done on the picked elements alone, so that a
// cross-entropy never stores its log-softmax.
static expr *picked(lowering *l, expr *source, expr *place, int64_t length) {
    if (source->on_host) return source;
    if (source->kind == EXPR_INDEX) return place;
    if (source->kind == EXPR_TOTAL) {
        const dims anywhere = {.rank = 1, .size = {length}};
        return expr_view(l->pool, source, &anywhere, 0);
    }
    if (!is_followed(source)) return expr_gather(l->pool, source, place, length);
    if (source->kind == EXPR_VIEW)
        return picked(l, source->operands[0], through_view(l, source, place), length);
    expr *operands[3] = {0};
    for (int i = 0; i < pointwise_operands(source); i++)
        operands[i] = picked(l, source->operands[i], place, length);
    if (source->kind == EXPR_GATHER)
        return expr_gather(l->pool, source->operands[1], operands[0], length);
    return apply3(l, source->op, operands[0], operands[1], operands[2]);
}

// All the gathers together may copy about as much as the graph has.
static bool may_follow(lowering *l, const expr *source, int most) {
    const int spare = SPARE_STEPS_OF_A_GRAPH + (int)l->call->graph->node_count - l->steps_followed;
    const int allowed = (int)min_i64(most, spare), left = steps_left_after(source, allowed);
    if (left >= 0) l->steps_followed += allowed - left;
    return left >= 0;
}

expr *is_in_range(lowering *l, expr *index, expr *is_used, int64_t count, int64_t length) {
    expr *inside = RECIPE(l, "x >= 0 & x < y", index, expr_known(l->pool, count));
    // As fault.h has it: 0 if all is well, or else the index with a bit set below it.
    expr *shown = RECIPE(l, "max(min(x, y), -y)", index,
                         expr_integer(l->pool, TYPE_I64, FAULT_LARGEST_INDEX));
    expr *fault = RECIPE(l, "y ? (z ? 0 : (x + x + 1) & w) : 0", shown, is_used, inside,
                         expr_integer(l->pool, TYPE_I64, INT64_MAX));
    add_check(l, fault, length);
    return inside;
}

expr *gathered(lowering *l, expr *source, const shape *from, int axis, expr *index,
               const shape *to) {
    const int64_t length = shape_length(to), available = shape_length(from);
    if (length == 0 || available == 0) return expr_number(l->pool, source->type, 0);
    int64_t strides[WICK_MAX_RANK] = {1};
    strides_contiguous(from, strides);
    expr *along = times(l, index, strides[axis]);
    strides[axis] = 0;
    const dims others = dims_merged(to->rank, to->size, strides);
    expr *start = expr_view(l->pool, expr_index(l->pool, available), &others, 0);
    // This keeps a bad index inside the tensor, and so too a GPU's lanes past the end of a loop.
    expr *place =
        RECIPE(l, "min(max(x + y, 0), z)", start, along, expr_known(l->pool, available - 1));
    return may_follow(l, source, length <= available ? MOST_STEPS_FOLLOWED : 0)
               ? picked(l, source, place, length)
               : expr_gather(l->pool, source, place, length);
}

expr *nan_unless(lowering *l, expr *is_valid, expr *value) {
    return apply3(l, PRIM_select, is_valid, value,
                  expr_number(l->pool, value->type, type_is_float(value->type) ? NAN : 0));
}

value *lower_gather(lowering *l) {
    const value *input = tensor_operand(l, "input"), *index = tensor_operand(l, "index");
    if (index->dtype != DTYPE_I64 && index->dtype != DTYPE_I32)
        REFUSE(l, WICK_INVALID, "'index' must be int64 or int32, but is %s",
               dtypes[index->dtype].name);
    const int axis = axis_operand(l, "dim", input->shape.rank);
    const shape lone = {1, {1}};
    const shape *from = input->shape.rank ? &input->shape : &lone;
    const shape *to = index->shape.rank ? &index->shape : &lone;
    const int64_t length = shape_length(to);
    bool fits = from->rank == to->rank;
    for (int d = 0; fits && d < to->rank; d++) fits = d == axis || to->size[d] <= from->size[d];
    if (!fits && length > 0)
        REFUSE(l, WICK_INVALID, "an 'index' of shape %s does not go with an 'input' of shape %s",
               shape_print(&index->shape).text, shape_print(&input->shape).text);

    expr *at = converted(l, index, DTYPE_I64).real;
    expr *valid = is_in_range(l, at, expr_number(l->pool, TYPE_I32, 1), from->size[axis], length);
    parts data =
        real_parts(nan_unless(l, valid, gathered(l, input->data.real, from, axis, at, to)));
    if (input->data.imaginary)
        data.imaginary = gathered(l, input->data.imaginary, from, axis, at, to);
    return new_tensor(l, input->dtype, &index->shape, data);
}
