// The dtypes for which eager PyTorch has no kernel, though wick could compute the operator.
// Eager raises there, so wick does too. tests/runtime/pytorch/test_missing_kernels.py asks eager
// about every case in every dtype, and fails if this table lacks a row.
#include "compiler/fuse/lower/lower.h"

#include "support/base/words.h"

typedef enum dtype_class { BOOLS = 1, INTEGERS = 2, FLOAT16 = 4, BFLOAT16 = 8 } dtype_class;
typedef enum place { ON_CPU = 1, ON_GPU = 2, ANYWHERE = ON_CPU | ON_GPU } place;

typedef struct missing_kernel {
    const char *operators;
    int dtypes; // The classes that the first operand may belong to.
    place where;
    bool (*applies)(lowering *l); // NULL if the other operands do not matter.
} missing_kernel;

static bool is_tensor_of(const value *given, int classes) {
    if (given->kind != VALUE_TENSOR) return false;
    if (given->dtype == DTYPE_F16) return classes & FLOAT16;
    if (given->dtype == DTYPE_BF16) return classes & BFLOAT16;
    if (given->dtype == DTYPE_BOOL) return classes & BOOLS;
    return dtypes[given->dtype].kind == WICK_INT && classes & INTEGERS;
}

// Any other operand would promote the first, or take another overload.
static bool are_all(const lowering *l, int classes) {
    for (int i = 0; i < l->node->operand_count; i++)
        if (l->operands[i]->kind != VALUE_NONE && !is_tensor_of(l->operands[i], classes))
            return false;
    return true;
}

static bool has_only_bools(lowering *l) {
    return are_all(l, BOOLS);
}

// With one bound, it is `maximum` or `minimum`.
static bool has_two_bounds_of_bools(lowering *l) {
    return is_tensor_of(operand(l, "min"), BOOLS) && is_tensor_of(operand(l, "max"), BOOLS);
}

static bool has_no_floats(lowering *l) {
    return are_all(l, BOOLS | INTEGERS);
}

// Negative ones are unsupported, which leaves arrays of integers to NumPy.
static bool has_decimals(lowering *l) {
    return integer_operand(l, "decimals") > 0;
}

// With indices, it is the pool of two axes.
static bool gives_no_indices(lowering *l) {
    return !flag_operand(l, "return_indices");
}

static bool is_not_a_sum(lowering *l) {
    const value *how = operand(l, "reduce");
    return how->kind == VALUE_STRING && !is_one_of(how->string, "sum add");
}

static bool is_of_maxima(lowering *l) {
    enum { MODE_MAX = 2 }; // PyTorch's number for a bag's mode.
    return integer_operand(l, "mode") == MODE_MAX;
}

#define POOLS(name)                                                                                \
    name "1d " name "2d " name "3d " name "1d_with_indices " name "2d_with_indices " name          \
         "3d_with_indices"

static const missing_kernel missing[] = {
    {"lerp", BOOLS | INTEGERS, ANYWHERE, NULL},
    {"hypot logaddexp", BOOLS | INTEGERS, ANYWHERE, has_no_floats},
    {"pow softsign tanhshrink", BOOLS, ANYWHERE, has_only_bools},
    {"clamp", BOOLS, ANYWHERE, has_two_bounds_of_bools},
    {"round", INTEGERS, ANYWHERE, has_decimals},
    {POOLS("adaptive_max_pool"), INTEGERS, ANYWHERE, NULL},
    {"avg_pool3d avg_pool3d_backward", FLOAT16 | BFLOAT16, ON_CPU, NULL},
    {"max_pool1d", INTEGERS, ON_CPU, gives_no_indices},
    {POOLS("max_pool") " max_pool_with_offsets", INTEGERS, ON_GPU, NULL},
    {"_embedding_bag_per_sample_weights_backward", BFLOAT16, ON_GPU, NULL},
    {"_embedding_bag_backward", BFLOAT16, ON_GPU, is_of_maxima},
    {"native_dropout_backward", BOOLS | INTEGERS, ON_GPU, NULL},
    {"scatter scatter_reduce", BOOLS, ON_GPU, is_not_a_sum},
};

void refuse_missing_kernel(lowering *l) {
    const place here = l->call->target->eager.has_cpu_kernels ? ON_CPU : ON_GPU;
    const value *first = l->operands[0];
    for (const missing_kernel *row = missing; row < missing + COUNT_OF(missing); row++) {
        if (!(row->where & here) || !is_tensor_of(first, row->dtypes)) continue;
        if (!is_one_of(ops[l->op].name, row->operators)) continue;
        if (row->applies && !row->applies(l)) continue;
        const char *device = here == ON_CPU ? " on a CPU" : " on a GPU";
        REFUSE(l, WICK_INVALID, "as in PyTorch, it does not take %s%s", dtypes[first->dtype].name,
               row->where == ANYWHERE ? "" : device);
    }
}
