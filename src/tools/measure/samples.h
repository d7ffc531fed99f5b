// Tensors of seeded random numbers, on a device.
#pragma once

#include "compiler/fuse/shape.h"

typedef struct value_range {
    double low, high;
} value_range;

// `tensor` points into this, so a sample must not be moved.
typedef struct sample {
    DLTensor tensor;
    wick_device *device;
    dtype dtype;
    shape shape;
    int64_t strides[WICK_MAX_RANK];
    int64_t span; // The elements from its first to its last, gaps included.
} sample;

// `strides` is NULL for a contiguous tensor. The data is not yet set.
wick_status sample_create(sample *out, wick_device *device, dtype type, const shape *size,
                          const int64_t *strides);
void sample_release(sample *made); // Takes a zeroed one too.

// Uniform in `range`. Integers are from 1 to 4, whatever the range, so that they can divide.
wick_status sample_fill(const sample *target, value_range range, int64_t seed);
wick_status sample_widen(sample *floats); // Converts it to double precision, with the same strides.

// Runs a formula once. Every name in it is an argument.
wick_status run_formula(wick_device *device, const char *formula, const wick_arg *args,
                        size_t count);
wick_status compile_formula(wick_device *device, const char *formula, wick_function **out_function);
