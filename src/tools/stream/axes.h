// Along which axes can a graph be run piece by piece?
//
// Every axis of every input gets a label, and the labels flow through the graph. Axes that meet in
// a broadcast share a label. One that an operator must see whole, such as a softmax's, is pinned.
// The labels that are left can be cut, in every tensor that has them.
#pragma once

#include "compiler/graph/graph.h"
#include "tools/files/stored.h"

enum {
    LABEL_NONE = -1,  // An axis of size 1.
    LABEL_PINNED = 0, // All pinned axes share this label.
};

typedef struct labelled {
    int rank;
    int labels[WICK_MAX_RANK]; // By axis.
} labelled;

typedef struct axes {
    int label_count;
    int64_t *sizes;                 // By label.
    labelled *tensors;              // The graph's inputs, then its results.
    bool has_tensor_wide_reduction; // It spans the pieces, so totals.h must combine it.
} axes;

// `inputs` has an entry for each of the graph's, which is NULL where `args` holds a constant. The
// shapes must be ones that the graph accepts. False if some operator is not understood here.
bool axes_label(arena *memory, const wick_graph *graph, const stored_tensor *const *inputs,
                const wick_arg *args, axes *out_axes);
