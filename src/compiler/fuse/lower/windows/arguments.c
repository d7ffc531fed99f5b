// The arguments that pooling, resizing and padding have in common.
#include "compiler/fuse/lower/windows/window.h"

#include <inttypes.h>

int spatial_rank(const lowering *l) {
    const char *name = ops[l->op].name;
    return name[strcspn(name, "123")] - '0';
}

op_code op_of_rank(lowering *l, const char *prefix, int rank, const char *suffix) {
    const char *name = arena_print(l->memory, "%s%d%s", prefix, rank, suffix);
    return op_find(name, strlen(name));
}

void require_spatial(lowering *l, const shape *given, const char *name, int rank) {
    bool fits = (given->rank == rank + 1 || given->rank == rank + 2) && shape_is_valid(given);
    for (int back = 1; fits && back <= rank + 1; back++) fits = given->size[given->rank - back] > 0;
    if (!fits)
        REFUSE(l, WICK_INVALID,
               "'%s' must have %d or %d dimensions, of which only a batch may be empty, but is %s",
               name, rank + 1, rank + 2, shape_print(given).text);
}

const value *spatial_operand(lowering *l, const char *name, int rank) {
    const value *given = tensor_operand(l, name);
    require_spatial(l, &given->shape, name, rank);
    if (is_complex(given->dtype)) REFUSE(l, WICK_UNSUPPORTED, "it does not take complex numbers");
    if (given->dtype == DTYPE_BOOL) REFUSE(l, WICK_INVALID, "it does not take bool");
    return given;
}

void spatial_integers(lowering *l, const char *name, int rank, int64_t least, int64_t *out) {
    int64_t given[WICK_MAX_RANK];
    const int count = integers_operand(l, name, given);
    if (count != 1 && count != rank)
        REFUSE(l, WICK_INVALID, "'%s' must be one integer, or %d", name, rank);
    for (int d = 0; d < rank; d++) {
        out[d] = given[count == 1 ? 0 : d];
        if (out[d] < least || out[d] > SHAPE_MAX_LENGTH)
            REFUSE(l, WICK_INVALID, "'%s' must be from %" PRId64 " to 2^48, but has %" PRId64, name,
                   least, out[d]);
    }
}

expr *gradient_operand(lowering *l, const shape *wanted, dtype type) {
    const value *given = tensor_operand(l, "grad_output");
    if (!shape_equal(&given->shape, wanted)) refuse_shape(l, given, "grad_output", wanted);
    if (given->dtype != type)
        REFUSE(l, WICK_INVALID, "'grad_output' must be %s, but is %s", dtypes[type].name,
               dtypes[given->dtype].name);
    if (dtypes[type].kind != WICK_FLOAT) REFUSE(l, WICK_UNSUPPORTED, "it takes only real floats");
    return given->data.real;
}

// Eager works along one axis as it does along two, with a height of 1.
static int format_of_rows(const value *model) {
    const int64_t *sizes = model->shape.size, *strides = model->strides;
    const shape image = {4, {sizes[0], sizes[1], 1, sizes[2]}};
    const int64_t image_strides[] = {strides[0], strides[1], strides[2] * sizes[2], strides[2]};
    return strides_suggested_format(&image, image_strides);
}

value *keeping_format(value *result, const value *model, int rank) {
    if (model->shape.rank != rank + 2) return result;
    const int format =
        rank == 1 ? format_of_rows(model) : strides_suggested_format(&model->shape, model->strides);
    strides_of_format(&result->shape, format, result->strides);
    return result;
}
