// Cuts the work at one position into slabs: boxes of its tensors that together fit a memory budget.
#pragma once

#include "tools/stream/axes.h"

typedef struct slabs {
    size_t tensor_count;
    const stored_tensor *const *tensors; // The graph's inputs, then its results. Some are NULL.
    axes axes;
    int64_t *extents; // Of a slab, by label. NULL if the position is run whole.
    int64_t count;
} slabs;

// `args` holds the inputs that are constants.
slabs slabs_plan(arena *memory, const wick_graph *graph, const stored_tensor *const *tensors,
                 const wick_arg *args);
// The part of a tensor that a slab covers. False if an earlier slab covered the same part.
bool slabs_region(const slabs *plan, int64_t slab, size_t tensor, region *out_part);
