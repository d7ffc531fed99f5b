// The first pass: a graph and a signature become expressions, with eager PyTorch's dtypes, shapes
// and strides. The operators themselves are in lower/.
#pragma once

#include "compiler/fuse/expr.h"
#include "compiler/fuse/fault.h"
#include "compiler/fuse/signature.h"

// An expression that goes to an argument's memory.
typedef struct output {
    expr *value;
    int argument; // The first of those that are this tensor.
    dtype storage;
    dims layout;
    int64_t offset;
    bool once; // The same at every position, so only the first writes it.
    // For an update of only some places, or else NULL: what to add to the offset that `layout`
    // gives, and whether to write the element at all.
    expr *index, *mask;
    bool is_by_blocks; // Each block's first element stores at the number of the block.
} output;

// What a store of it reads, with NULL after the last.
#define OUTPUT_OPERANDS(out) ((const expr *const[]){(out)->value, (out)->index, (out)->mask, NULL})
#define EACH_OUTPUT_OPERAND(out, each)                                                             \
    for (const expr *const *(each) = OUTPUT_OPERANDS(out); *(each); (each)++)

// A reduction whose result leaves the plan, to be combined with other positions' or other ranks'.
typedef struct total {
    uint32_t key; // Names it in every plan of the graph, and rises in the graph's order.
    int epoch;    // How many totals come before it, one after another.
    wick_reduction reduction;
    compute_type type;
    bool per_position; // Tensor-wide, not list-wide.
    bool is_check;     // It is above 0 if some element is at fault: see fault.h.
    bool vacuous;      // This position has nothing to add.
} total;

typedef struct decomposition {
    expr_pool pool;
    output *outputs;
    total *totals;
    requirement *requirements;
    size_t output_count, total_count, requirement_count;
    wick_layout *results;
    bool *pinned;    // By argument: a scalar whose value was used as an axis, size or flag.
    bool *written;   // By argument.
    bool has_blocks; // Some expression is an EXPR_BLOCK_MAX.
} decomposition;

// Everything comes from `memory`, and faults are raised on it.
decomposition *decompose(arena *memory, const signature *call);
