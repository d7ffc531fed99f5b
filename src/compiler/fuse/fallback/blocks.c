// The operators on blocks, for which ATen has only pieces.
#include "compiler/fuse/fallback/printer.h"

static const char *print_integers(printer *p, const int64_t *numbers, int count) {
    const char *names = "";
    for (int i = 0; i < count; i++) names = appended(p, names, print_integer(p, numbers[i]));
    return print_statement(p, "int[]", "prim::ListConstruct", names);
}

static const char *print_with(printer *p, const char *name, const char *tensor, const char *more) {
    return print_aten(p, name, appended(p, tensor, more));
}

// The operands of a `permute` that gives `flat` the shape and the order of memory of `like`.
static const char *print_laid_out(printer *p, const char *flat) {
    const value *like = operand(p->l, "like");
    int axes[WICK_MAX_RANK] = {0};
    int64_t sizes[WICK_MAX_RANK], inverse[WICK_MAX_RANK];
    const int rank = axes_in_memory_order(like, axes);
    for (int i = 0; i < rank; i++) {
        sizes[i] = like->shape.size[axes[i]];
        inverse[axes[i]] = i;
    }
    const char *ordered = print_with(p, "reshape", flat, print_integers(p, sizes, rank));
    return appended(p, ordered, print_integers(p, inverse, rank));
}

// A short last block is filled up with its last element.
static const char *print_maxima(printer *p, const value *result) {
    const value *like = operand(p->l, "like");
    int axes[WICK_MAX_RANK] = {0};
    int64_t order[WICK_MAX_RANK];
    const int rank = axes_in_memory_order(like, axes);
    for (int i = 0; i < rank; i++) order[i] = axes[i];
    const char *ordered =
        print_with(p, "permute", operand(p->l, "input")->name, print_integers(p, order, rank));
    const int64_t rows[] = {result->shape.size[0], SCALED_BLOCK};
    const char *range = print_range(p, rows[0] * SCALED_BLOCK, DTYPE_I64);
    const char *places =
        print_with(p, "clamp_max", range, print_integer(p, shape_length(&like->shape) - 1));
    const char *flat = print_with(p, "take", ordered, places);
    const char *blocks = print_with(p, "reshape", flat, print_integers(p, rows, 2));
    const char *along = print_integers(p, &(int64_t){1}, 1);
    return FORMATTED(p, "%s, %s, %s", blocks, along, print_flag(p, false));
}

static const char *print_repeats(printer *p, const value *result) {
    const char *places = print_range(p, shape_length(&result->shape), DTYPE_I64);
    const char *numbers = print_with(p, "floor_divide", places, print_integer(p, SCALED_BLOCK));
    return print_with(p, "take", operand(p->l, "input")->name, numbers);
}

bool print_blocks(printer *p, value *result) {
    const op_code op = p->l->op;
    const char *operands;
    if (op == OP_block_amax)
        operands = print_maxima(p, result);
    else if (op == OP_block_expand)
        operands = print_laid_out(p, print_repeats(p, result));
    else if (op == OP_memory_order)
        operands = print_laid_out(p, print_range(p, shape_length(&result->shape), DTYPE_I32));
    else
        return false;
    result->name = print_statement(p, tensor_type(p, result, p->device),
                                   op == OP_block_amax ? "aten::amax" : "aten::permute", operands);
    return true;
}
