// A formula that is planned for arguments which have no data, so that any size and any target will
// do. Its description is the formula's lines, among these:
//
//     input x: float32[4, 1024]              As WICK_LOG=plan prints an input. Results are laid out
//     input w: list of float16[8], strides [2]   as eager PyTorch would.
//     input eps: float
//     across ranks                           Tensor-wide reductions go to a combiner.
//     repeat 40: x = x.sin()                 That many copies of a line.
#pragma once

#include "compiler/fuse/plan.h"

typedef enum example_target { FOR_CPU, FOR_GPU } example_target;

typedef struct example {
    arena memory;
    wick_graph *graph;
    argument *arguments;
    wick_layout *layouts; // By argument.
    signature call;
    decomposition *source;
    plan *made;
} example;

// Fails the test unless the description can be read and planned.
example *example_create(const char *description, example_target target);
void example_destroy(example *done);
