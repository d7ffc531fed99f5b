// A float8 is for storing. PyTorch casts, moves and compares it, and refuses arithmetic on it.
//
// So a value of such a dtype is always one that the dtype holds: `converted` rounds it at once.
#include "compiler/fuse/lower/lower.h"

// clang-format off
// Beside the views, and the operators that need no elements.
static const op_code takers[] = {
    OP_to, OP_type_as, OP_view_dtype, OP_widen, OP_unrounded_as, OP_clone, OP_contiguous, OP_copy,
    OP_fill, OP_zero, OP_full, OP_full_like, OP_zeros, OP_zeros_like, OP_ones, OP_ones_like,
    OP_scalar_tensor, OP_slice_scatter, OP_select_scatter, OP_constant_pad_nd, OP_flip, OP_repeat,
    OP_repeat_interleave, OP_index, OP_index_select, OP_embedding, OP_gather, OP_take_along_dim,
    OP_real, OP_conj, OP_positive, OP_check_length, OP_isnan,
};
// clang-format on
// These promote their operands, which a float8 allows only if they all have its dtype.
static const op_code promoters[] = {OP_cat, OP_stack, OP_where, OP_eq, OP_ne};

static bool is_among(op_code op, const op_code *list, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (list[i] == op) return true;
    return false;
}

static bool promotes(op_code op) {
    return is_among(op, promoters, COUNT_OF(promoters));
}

static bool takes_float8(lowering *l) {
    if (l->op == OP_pad) return is_string(operand(l, "mode"), "constant");
    if (l->op == OP_scatter) return operand(l, "reduce")->kind == VALUE_NONE;
    if (l->op == OP_index_put) return !flag_operand(l, "accumulate");
    return op_has(l->op, TRAIT_VIEW | TRAIT_RESHAPES | TRAIT_METADATA) || promotes(l->op) ||
           is_among(l->op, takers, COUNT_OF(takers));
}

static dtype float8_in(const value *given) {
    for (int i = 0; i < given->item_count; i++)
        if (float8_in(given->items[i]) != DTYPE_UNKNOWN) return float8_in(given->items[i]);
    return given->kind == VALUE_TENSOR && dtype_is_float8(given->dtype) ? given->dtype
                                                                        : DTYPE_UNKNOWN;
}

static void check_operator(lowering *l, dtype type) {
    if (!takes_float8(l))
        REFUSE(l, WICK_INVALID, "it does not take %s: cast to a wider dtype first",
               dtypes[type].name);
}

static void check_unmixed(lowering *l, const value *given, dtype type) {
    for (int i = 0; i < given->item_count; i++) check_unmixed(l, given->items[i], type);
    if ((given->kind == VALUE_TENSOR || is_complex(given->dtype)) && given->dtype != type)
        REFUSE(l, WICK_INVALID, "%s and %s are not promoted: cast one of them", dtypes[type].name,
               dtypes[given->dtype].name);
}

void check_float8_operands(lowering *l) {
    dtype type = DTYPE_UNKNOWN;
    for (int i = 0; i < l->node->operand_count && type == DTYPE_UNKNOWN; i++)
        type = float8_in(l->operands[i]);
    if (type == DTYPE_UNKNOWN || op_has(l->op, TRAIT_CREATES)) return;
    check_operator(l, type);
    const int first = l->op == OP_where; // Its condition is a bool.
    for (int i = first; i < l->node->operand_count && promotes(l->op); i++)
        check_unmixed(l, l->operands[i], type);
}

void check_float8_result(lowering *l, const value *result) {
    if (float8_in(result) != DTYPE_UNKNOWN) check_operator(l, float8_in(result));
}
