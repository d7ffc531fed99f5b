// Copying a graph, with other operators in place of some.
#pragma once

#include "compiler/graph/graph.h"

// Adds to `to` what stands for the operator `node`. `operands` are its own, as values of `to`.
typedef wick_value rewrite_rule(wick_graph *to, const graph_node *node, wick_value *operands);

typedef struct rewriting {
    rewrite_rule *rule;      // NULL keeps the operators.
    const char *extra_input; // If not NULL, the name of one more input, after the others.
    const bool *widened;     // If not NULL, the results that are to be `widen` of what they were.
} rewriting;

// `memory` is for scratch, under arena_try. The caller destroys the new graph even if this fails.
wick_status rewrite_graph(arena *memory, const wick_graph *from, rewriting changes,
                          wick_graph **out_graph);
