// A graph run as eager PyTorch would run it: each of its own operators as a kernel, whose results
// go to memory in their own dtypes. The kernels are wick's, since C has no ATen.
#pragma once

#include "compiler/graph/graph.h"

typedef struct unfused unfused;

// Runs it once. `inputs` has no lists, and must outlast the result.
wick_status unfused_create(const wick_graph *graph, wick_device *device, const wick_arg *inputs,
                           unfused **out);
void unfused_destroy(unfused *steps);

wick_status unfused_run(const unfused *steps);
const DLTensor *unfused_result(const unfused *steps, size_t index);
double unfused_bytes(const unfused *steps); // The traffic of all its kernels.
