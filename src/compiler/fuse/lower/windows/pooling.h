// The windows of a pool, which averages.c and maxima.c share.
#pragma once

#include "compiler/fuse/lower/windows/window.h"

typedef struct pool_axis {
    int64_t in, out;
    // An adaptive pool has a kernel of 0, unless its windows happen to be all alike.
    int64_t kernel, stride, padding, dilation;
    bool counts_padding;
    // In an average's backward pass, if the windows differ in size: the type of the weights.
    bool has_weights;
    compute_type weight_type;
} pool_axis;

typedef struct pooling {
    int rank;
    pool_axis axes[WINDOW_MAX_RANK];
    shape input, output;
    const value *source;
} pooling;

// From the operands "kernel_size", "stride", "padding" and so on, or from "output_size". The
// backward pass of an adaptive pool has neither, but it has "grad_output". `source` is what is
// read.
pooling *pooling_operands(lowering *l, const shape *input, int rank, const value *source);
// From the input to the output, and from the output's gradient to the input's.
window pool_window(const pooling *pool);
window pool_backward_window(const pooling *pool);

bool has_equal_windows(const pool_axis *axis);
// How many elements the window at `at` is an average of.
expr *window_size(lowering *l, const pool_axis *axis, expr *at);
