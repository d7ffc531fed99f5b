// The pools, resizings and paddings that are not one call of ATen's with the same operands.
#include "compiler/fuse/fallback/printer.h"
#include "compiler/fuse/lower/windows/pooling.h"

static const char *call(printer *p, const char *name, const char *operands) {
    return print_statement(p, "Tensor", FORMATTED(p, "aten::%s", name), operands);
}

static const char *with_integer(printer *p, const char *name, const char *tensor, int64_t number) {
    return call(p, name, appended(p, tensor, print_integer(p, number)));
}

static const char *plus_multiple(printer *p, const char *a, const char *b, int64_t factor) {
    return with_integer(p, "add", appended(p, a, b), factor);
}

// A block may be run on uninitialised tensors, and ATen does not check these indices.
static const char *clamped(printer *p, const char *indices, int64_t count) {
    return with_integer(p, "clamp", appended(p, indices, print_integer(p, 0)), count - 1);
}

static const char *as_dtype(printer *p, const char *tensor, dtype type) {
    const char *number = print_integer(p, dtypes[type].scalar_type), *no = print_flag(p, false);
    return call(p, "to", FORMATTED(p, "%s, %s, %s, %s, %s", tensor, number, no, no, print_none(p)));
}

// A call that makes a tensor, where `operands` are those before its dtype.
static const char *created(printer *p, const char *name, const char *operands, dtype type) {
    const char *number = print_integer(p, dtypes[type].scalar_type), *none = print_none(p);
    const char *device = print_string(p, "Device", p->device);
    return call(p, name, FORMATTED(p, "%s, %s, %s, %s, %s", operands, number, none, device, none));
}

static value *named_tensor(lowering *l, const char *name) {
    value *made = new_value(l, VALUE_TENSOR);
    made->name = name;
    return made;
}

// Where each window starts along axis `d`, in a shape that broadcasts to the pool's output.
static const char *window_starts(printer *p, const pooling *pool, int d) {
    const pool_axis *axis = &pool->axes[d];
    const char *bounds = print_integer(p, -axis->padding);
    bounds = appended(p, bounds, print_integer(p, axis->out * axis->stride - axis->padding));
    const char *starts =
        created(p, "arange", appended(p, bounds, print_integer(p, axis->stride)), DTYPE_I64);
    for (int later = d + 1; later < pool->rank; later++)
        starts = with_integer(p, "unsqueeze", starts, -1);
    return starts;
}

static const char *offsets_of_indices(printer *p, const pooling *pool, const char *indices) {
    const char *offsets = NULL;
    int64_t unit = 1;
    for (int d = pool->rank - 1; d >= 0; d--) {
        const pool_axis *axis = &pool->axes[d];
        const char *at = with_integer(p, "remainder", indices, axis->in);
        const char *distance = plus_multiple(p, at, window_starts(p, pool, d), -1);
        const char *place = with_integer(p, "floor_divide", distance, axis->dilation);
        offsets = offsets ? plus_multiple(p, offsets, place, unit) : place;
        if (d > 0) indices = with_integer(p, "floor_divide", indices, axis->in);
        unit *= axis->kernel;
    }
    return as_dtype(p, offsets, DTYPE_U8);
}

// An offset that points into the padding has no index, so its gradient is set to 0.
static const char *indices_of_offsets(printer *p, const pooling *pool, const char *offsets,
                                      const char **gradient) {
    const char *indices = NULL;
    int64_t unit = 1;
    offsets = as_dtype(p, offsets, DTYPE_I64);
    for (int d = pool->rank - 1; d >= 0; d--) {
        const pool_axis *axis = &pool->axes[d];
        const char *place = with_integer(p, "remainder", offsets, axis->kernel);
        const char *at = plus_multiple(p, window_starts(p, pool, d), place, axis->dilation);
        const char *is_outside = call(p, "ne", appended(p, at, clamped(p, at, axis->in)));
        *gradient = with_integer(p, "masked_fill", appended(p, *gradient, is_outside), 0);
        indices = indices ? plus_multiple(p, indices, at, unit) : at;
        if (d > 0) offsets = with_integer(p, "floor_divide", offsets, axis->kernel);
        unit *= axis->in;
    }
    return indices;
}

// Prints a pool that gives its indices too, and gives their name.
static const char *print_with_indices(printer *p, value *maxima) {
    value *indices = new_tensor(p->l, DTYPE_I64, &maxima->shape, (parts){0});
    memcpy(indices->strides, maxima->strides, sizeof maxima->strides);
    print_operator(p, new_list(p->l, (value *[]){maxima, indices}, 2));
    return indices->name;
}

static void print_with_offsets(printer *p, value *result) {
    lowering *l = p->l;
    const value *input = l->operands[0];
    const pooling *pool =
        pooling_operands(l, &input->shape, operand(l, "kernel_size")->item_count, input);
    l->op = op_of_rank(l, "max_pool", pool->rank, "d_with_indices");
    result->items[1]->name = offsets_of_indices(p, pool, print_with_indices(p, result->items[0]));
}

// Makes ATen's backward pass the operator in hand.
static void restate_from_offsets(printer *p, const value *result) {
    enum { KERNEL_SIZE = 3, WINDOW_OPERANDS = 5 };
    lowering *l = p->l;
    value **given = l->operands;
    const pooling *pool =
        pooling_operands(l, &result->shape, given[KERNEL_SIZE]->item_count, given[0]);
    const char *gradient = given[0]->name;
    const char *indices = indices_of_offsets(p, pool, operand(l, "offsets")->name, &gradient);
    const char *input =
        created(p, "zeros", print_value(p, operand(l, "input_size")), result->dtype);
    l->op = op_of_rank(l, "max_pool", pool->rank, "d_with_indices_backward");
    l->operands = ARENA_NEW(l->memory, value *, OP_MAX_PARAMETERS);
    l->operands[0] = named_tensor(l, gradient);
    l->operands[1] = named_tensor(l, input);
    memcpy(l->operands + 2, given + KERNEL_SIZE, WINDOW_OPERANDS * sizeof(value *));
    l->operands[2 + WINDOW_OPERANDS] = named_tensor(l, indices);
    l->operands[3 + WINDOW_OPERANDS] = new_value(l, VALUE_NONE);
}

static void clamp_indices(printer *p, const value *result) {
    lowering *l = p->l;
    int64_t plane = 1;
    for (int back = 1; back <= spatial_rank(l); back++)
        plane *= result->shape.size[result->shape.rank - back];
    value **indices = &l->operands[op_find_parameter(l->op, "indices", strlen("indices"))];
    *indices = named_tensor(l, clamped(p, (*indices)->name, plane));
}

bool print_window(printer *p, value *result) {
    lowering *l = p->l;
    restate_functional(l);
    const bool is_max_pool = strstr(ops[l->op].name, "max_pool");
    if (l->op == OP_max_pool_with_offsets) {
        print_with_offsets(p, result);
        return true;
    }
    if (is_max_pool && op_has(l->op, TRAIT_GIVES_LIST) && result->kind != VALUE_LIST) {
        print_with_indices(p, result);
        return true;
    }
    if (l->op == OP_max_pool_with_offsets_backward) restate_from_offsets(p, result);
    if (is_max_pool && strstr(ops[l->op].name, "backward")) clamp_indices(p, result);
    return false;
}
