// The rules that hold at more than one level, for the verifiers.
#pragma once

#include "compiler/fuse/plan.h"

// Returns from the calling function, with that message, unless the condition holds.
#define EXPECT(condition, ...)                                                                     \
    do {                                                                                           \
        if (!(condition)) return FAIL(WICK_DEVICE_FAULT, __VA_ARGS__);                             \
    } while (0)

// Holds a use of a primitive to primitives.def. `operands` has the types of at most three.
wick_status check_primitive(primitive op, const compute_type *operands, int count,
                            compute_type result);

// The lowest and highest places that something reaches, counting both.
typedef struct reach {
    int64_t least, most;
} reach;

// What `start` becomes once each axis has added its stride times each of its points. One that
// overflows reaches everywhere.
reach reach_along(reach start, int rank, const int64_t *sizes, const int64_t *strides);
// `allowed` is the buffer's extent, in the same units.
wick_status check_reach(reach used, reach allowed);

// Checks that the argument is a tensor, and that `storage` is as wide as its elements, or as the
// parts of complex ones. Gives where those lie, counted from the first.
wick_status check_tensor(const signature *call, int index, dtype storage, reach *out_extent);
// Of a tensor.
int64_t argument_bytes(const argument *given);
