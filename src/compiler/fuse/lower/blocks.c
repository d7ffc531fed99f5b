// The operators on blocks: runs of SCALED_BLOCK elements in the order that a tensor has in memory,
// of which the last may be short.
//
// The fuser sees only pointwise work. A block's maximum is a value for each of its elements, and a
// tensor with an element for each block is loaded and stored at the block's number. So any length
// and any order of axes fit the same loops. fuse/blocks.c makes rows of those loops afterwards.
#include "compiler/fuse/lower/lower.h"

// The most steps of arithmetic on blocks that are done again at each element.
enum { MOST_STEPS = 64 };

static int64_t block_count(int64_t length) {
    return divide_up(length, SCALED_BLOCK);
}

int axes_in_memory_order(const value *tensor, int *out_axes) {
    for (int d = 0; d < tensor->shape.rank; d++) {
        int at = d;
        for (; at > 0 && tensor->strides[out_axes[at - 1]] < tensor->strides[d]; at--)
            out_axes[at] = out_axes[at - 1];
        out_axes[at] = d;
    }
    return tensor->shape.rank;
}

// A tensor of the shape of `like`, with no gaps, whose elements are `flat` in the order of memory.
static value *laid_out_like(lowering *l, const value *like, dtype type, expr *flat) {
    value *result = new_tensor(l, type, &like->shape, (parts){0});
    int axes[WICK_MAX_RANK] = {0};
    int64_t stride = 1;
    for (int i = axes_in_memory_order(like, axes) - 1; i >= 0; i--) {
        result->strides[axes[i]] = stride;
        stride *= max_i64(like->shape.size[axes[i]], 1);
    }
    const dims layout = dims_merged(like->shape.rank, like->shape.size, result->strides);
    result->data.real = expr_view(l->pool, flat, &layout, 0);
    return result;
}

static expr *in_memory_order(lowering *l, const value *like, expr *source) {
    int axes[WICK_MAX_RANK] = {0};
    int64_t row_major[WICK_MAX_RANK], sizes[WICK_MAX_RANK], strides[WICK_MAX_RANK];
    strides_contiguous(&like->shape, row_major);
    const int rank = axes_in_memory_order(like, axes);
    for (int i = 0; i < rank; i++) {
        sizes[i] = like->shape.size[axes[i]];
        strides[i] = row_major[axes[i]];
    }
    const dims layout = dims_merged(rank, sizes, strides);
    return expr_view(l->pool, source, &layout, 0);
}

static expr *element_numbers(lowering *l, int64_t length) {
    return expr_cast(l->pool, expr_index(l->pool, length), index_type(length));
}

static expr *block_numbers(lowering *l, int64_t length) {
    expr *numbers = element_numbers(l, length);
    return apply2(l, PRIM_shift_right, numbers,
                  expr_integer(l->pool, numbers->type, SCALED_BLOCK_BITS));
}

// The EXPR_BLOCK_MAX of which this takes each block's first element, or NULL.
static expr *block_max_behind(const expr *view) {
    const bool takes_firsts = view->kind == EXPR_VIEW && view->offset == 0 &&
                              view->layout->rank == 1 && view->layout->stride[0] == SCALED_BLOCK;
    if (!takes_firsts || view->operands[0]->kind != EXPR_BLOCK_MAX) return NULL;
    return view->length == block_count(view->operands[0]->length) ? view->operands[0] : NULL;
}

// ---- From a value for each block to a value for each element ----

typedef struct expansion {
    lowering *l;
    int64_t length;
    int steps, count;
    const expr *sources[MOST_STEPS];
    expr *results[MOST_STEPS];
} expansion;

static expr *expanded(expansion *e, expr *source);

static expr *expanded_primitive(expansion *e, expr *source) {
    expr *operands[3] = {0};
    for (int i = 0; i < source->operand_count; i++) operands[i] = expanded(e, source->operands[i]);
    e->sources[e->count] = source;
    e->results[e->count] = apply3(e->l, source->op, operands[0], operands[1], operands[2]);
    return e->results[e->count++];
}

static expr *expanded(expansion *e, expr *source) {
    expr_pool *pool = e->l->pool;
    if (source->on_host) return source;
    for (int i = 0; i < e->count; i++)
        if (e->sources[i] == source) return e->results[i];
    if (source->kind == EXPR_PRIMITIVE && e->steps++ < MOST_STEPS)
        return expanded_primitive(e, source);
    expr *maxima = block_max_behind(source);
    if (maxima && maxima->length == e->length) return maxima;

    const bool is_line = source->kind == EXPR_VIEW && source->layout->rank == 1;
    const dims same = {.rank = 1, .size = {e->length}};
    // With the first dimension it is not the view that broadcasts in row-major order. Sharing that
    // one would tell orders.c that the two orders are the same.
    const dims apart = {.rank = 2, .size = {1, e->length}};
    if (is_line && source->layout->stride[0] == 0)
        return expr_view(pool, source->operands[0], &apart, source->offset);
    expr *numbers = block_numbers(e->l, e->length);
    if (is_line && source->layout->stride[0] == 1 && source->operands[0]->kind == EXPR_MEMORY)
        return expr_gather_from(pool, source->operands[0], &same, source->offset, numbers);
    return expr_gather(pool, source, numbers, e->length);
}

// The length of the tensor whose blocks' maxima this is computed from, or 0.
static int64_t length_behind(const expr *source, int *steps) {
    const expr *maxima = block_max_behind(source);
    int64_t found = maxima ? maxima->length : 0;
    if (source->kind != EXPR_PRIMITIVE || source->on_host || ++*steps > MOST_STEPS) return found;
    for (int i = 0; i < source->operand_count && !found; i++)
        found = length_behind(source->operands[i], steps);
    return found;
}

void store_by_blocks(lowering *l, output *made) {
    const bool is_update = (size_t)made->argument < l->call->graph->input_count;
    if (!is_update || made->index || made->layout.rank != 1 || made->layout.stride[0] != 1) return;
    const int64_t length = length_behind(made->value, &(int){0});
    if (length == 0) return;
    expr *numbers = element_numbers(l, length);
    made->value = expanded(&(expansion){.l = l, .length = length}, made->value);
    made->layout = (dims){.rank = 1, .size = {length}};
    made->index = block_numbers(l, length);
    made->mask =
        RECIPE(l, "(x & y) == 0", numbers, expr_integer(l->pool, numbers->type, SCALED_BLOCK - 1));
    made->is_by_blocks = true;
}

// ---- The operators ----

// Eager has no such operators, so the reasons say that it would not take these operands either.
static const value *integer_tensor(lowering *l, const char *name) {
    const value *given = tensor_operand(l, name);
    if (dtypes[given->dtype].kind != WICK_INT)
        REFUSE_BECAUSE(l, CANNOT_STORE, "'%s' must be of integers, not %s", name,
                       dtypes[given->dtype].name);
    return given;
}

static void require_shape(lowering *l, const value *input, const shape *wanted) {
    if (!shape_equal(&input->shape, wanted))
        REFUSE_BECAUSE(l, SHAPES, "'input' must have the shape %s, but has %s",
                       shape_print(wanted).text, shape_print(&input->shape).text);
}

value *lower_block_amax(lowering *l) {
    const value *input = tensor_operand(l, "input"), *like = integer_tensor(l, "like");
    if (input->dtype != DTYPE_F32) integer_tensor(l, "input");
    require_shape(l, input, &like->shape);
    const int64_t length = shape_length(&like->shape);
    const shape blocks = {1, {block_count(length)}};
    expr *source = in_memory_order(l, like, input->data.real);
    if (source->on_host) return new_tensor(l, input->dtype, &blocks, real_parts(source));

    expr *maxima = expr_intern(l->pool, (expr){.kind = EXPR_BLOCK_MAX,
                                               .type = source->type,
                                               .operands = &source,
                                               .operand_count = 1,
                                               .length = length,
                                               .reduction = WICK_MAX});
    l->out->has_blocks = true;
    const dims firsts = {.rank = 1, .size = {blocks.size[0]}, .stride = {SCALED_BLOCK}};
    return new_tensor(l, input->dtype, &blocks, real_parts(expr_view(l->pool, maxima, &firsts, 0)));
}

value *lower_block_expand(lowering *l) {
    const value *input = integer_tensor(l, "input"), *like = integer_tensor(l, "like");
    const int64_t length = shape_length(&like->shape);
    const shape blocks = {1, {block_count(length)}};
    require_shape(l, input, &blocks);
    expr *flat = expanded(&(expansion){.l = l, .length = length}, input->data.real);
    return laid_out_like(l, like, input->dtype, flat);
}

value *lower_memory_order(lowering *l) {
    const value *like = tensor_operand(l, "like");
    expr *numbers = expr_index(l->pool, shape_length(&like->shape));
    return laid_out_like(l, like, DTYPE_I32, expr_cast(l->pool, numbers, TYPE_I32));
}
