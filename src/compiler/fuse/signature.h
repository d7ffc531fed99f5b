// What the fuser knows of a call: its arguments at one position of the lists, without their data.
#pragma once

#include "compiler/fuse/target.h"
#include "compiler/graph/graph.h"

typedef enum argument_kind {
    ARGUMENT_NONE,
    ARGUMENT_TENSOR,
    ARGUMENT_SCALAR,
    ARGUMENT_HOST_TENSOR, // A CPU tensor with no dimensions in a GPU's call, passed as a scalar.
} argument_kind;

typedef struct argument {
    argument_kind kind;
    bool per_position;
    dtype dtype;
    int rank;
    const int64_t *shape, *strides;
    int same_as;        // An earlier argument that is this very tensor, or else this one's index.
    wick_scalar scalar; // A plan depends on the value only if it says so (plan.pinned).
} argument;

typedef struct signature {
    const wick_graph *graph;
    const target_description *target;
    const argument *arguments; // The inputs, then a target or none for every result.
    bool listed;               // The call has lists.
    bool across_ranks;         // Tensor-wide reductions go to a combiner.
    bool has_no_positions;     // The lists are empty, and the arguments stand in for them.
    bool checks_differ; // Only some positions need a check of elements, but all must wait for it.
    // By kind: what the lists that mix dtypes promote to, or bool. A total is at least that wide.
    const dtype *widest;
} signature;

static inline size_t argument_count(const wick_graph *graph) {
    return graph->input_count + graph->result_count;
}

static inline const char *argument_name(const wick_graph *graph, size_t index) {
    return index < graph->input_count ? graph->inputs[index].name
                                      : graph->results[index - graph->input_count].name;
}
