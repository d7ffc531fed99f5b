// A call's fallback: its graph as TorchScript IR that PyTorch can load and run.
//
// It has the caller's own operators, as ATen's, with concrete types. Numbers are constants, a list
// is separate tensors, and the inputs that are updated follow the results.
#pragma once

#include "compiler/fuse/signature.h"
#include "support/base/text.h"

// The most positions whose fallback wick could read again.
size_t fallback_most_positions(const wick_graph *graph);

// There is a signature for each position. `device` is as PyTorch spells it.
wick_status fallback_write(text *out, const signature *positions, size_t count, const char *device);
