// What each node of a graph is in one call: all that deriving its backward pass needs to know.
#pragma once

#include "compiler/fuse/shape.h"
#include "compiler/fuse/signature.h"

typedef enum inferred_kind {
    INFERRED_OTHER,
    INFERRED_NUMBER,
    INFERRED_TENSOR,
    INFERRED_LIST
} inferred_kind;

typedef struct inferred {
    inferred_kind kind;
    dtype dtype;
    shape shape;      // A list has one dimension.
    wick_value owner; // The first node that is the tensor whose memory this one is in, or -1.
    bool is_rounded;  // If it is a half, it is rounded as soon as it is made.
    bool has_number;  // It is a real number, which follows from sizes and pinned arguments alone.
    wick_scalar number;
} inferred;

// Gives one for each node. `pinned` is the plan's. Faults are raised on `memory`.
inferred *infer_nodes(arena *memory, const signature *call, const bool *pinned);
