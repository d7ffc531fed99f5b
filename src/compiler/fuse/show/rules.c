#include "compiler/fuse/show/rules.h"

#include <inttypes.h>

// Bit sets of compute types, by the names that primitives.def gives them.
enum {
    FLOATS = 1 << TYPE_F32 | 1 << TYPE_F64,
    INTEGERS = 1 << TYPE_I32 | 1 << TYPE_I64,
    ANY = FLOATS | INTEGERS,
};

static const int accepted_types[PRIM_COUNT] = {
#define PRIMITIVE(name, arity, types, ...) types,
#define LIBM(name, arity) FLOATS,
#include "compiler/fuse/primitives.def"
#undef PRIMITIVE
#undef LIBM
};

wick_status check_primitive(primitive op, const compute_type *operands, int count,
                            compute_type result) {
    EXPECT((unsigned)op < PRIM_COUNT, "there is no primitive %d", op);
    const char *name = primitive_name(op);
    EXPECT(count == primitive_arity(op), "%s takes %d operands, but has %d", name,
           primitive_arity(op), count);
    const compute_type type = operands[count - 1];
    EXPECT(accepted_types[op] >> type & 1, "%s does not take %s", name, type_name(type));
    for (int i = 0; i < count; i++) {
        const compute_type wanted = op == PRIM_select && i == 0 ? TYPE_I32 : type;
        EXPECT(operands[i] == wanted, "operand %d of %s is %s, not %s", i, name,
               type_name(operands[i]), type_name(wanted));
    }
    EXPECT(result == primitive_result_type(op, type), "%s of %s does not give %s", name,
           type_name(type), type_name(result));
    return WICK_OK;
}

reach reach_along(reach start, int rank, const int64_t *sizes, const int64_t *strides) {
    for (int axis = 0; axis < rank; axis++) {
        int64_t *end = strides[axis] < 0 ? &start.least : &start.most;
        int64_t distance;
        if (__builtin_mul_overflow(strides[axis], sizes[axis] - 1, &distance) ||
            __builtin_add_overflow(*end, distance, end))
            return (reach){INT64_MIN, INT64_MAX};
    }
    return start;
}

wick_status check_reach(reach used, reach allowed) {
    EXPECT(used.least >= allowed.least && used.most <= allowed.most,
           "it reaches elements %" PRId64 " to %" PRId64 ", outside %" PRId64 " to %" PRId64,
           used.least, used.most, allowed.least, allowed.most);
    return WICK_OK;
}

int64_t argument_bytes(const argument *given) {
    int64_t bytes = dtypes[given->dtype].size;
    for (int d = 0; d < given->rank; d++) bytes *= given->shape[d];
    return bytes;
}

wick_status check_tensor(const signature *call, int index, dtype storage, reach *out_extent) {
    EXPECT((size_t)index < argument_count(call->graph), "there is no argument %d", index);
    const argument *given = &call->arguments[index];
    const char *name = argument_name(call->graph, index);
    EXPECT(given->kind == ARGUMENT_TENSOR, "'%s' is not a tensor", name);
    // Aliases go by the first name, or nothing could tell that a load and a store meet.
    EXPECT(given->same_as == index, "'%s' is a second name for a tensor", name);
    EXPECT((unsigned)storage < DTYPE_COUNT, "there is no dtype %d", storage);
    EXPECT(dtypes[storage].size == dtypes[dtype_real_part(given->dtype)].size,
           "'%s' is %s, and cannot be taken as %s", name, dtypes[given->dtype].name,
           dtypes[storage].name);
    const int parts = dtypes[given->dtype].size / dtypes[storage].size;
    int64_t strides[WICK_MAX_RANK];
    for (int d = 0; d < given->rank; d++)
        strides[d] = given->shape[d] > 1 ? given->strides[d] * parts : 0;
    *out_extent = argument_bytes(given) == 0
                      ? (reach){0, -1}
                      : reach_along((reach){0, parts - 1}, given->rank, given->shape, strides);
    return WICK_OK;
}
