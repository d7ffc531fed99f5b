// Copying a graph, with other operators in place of some.
#pragma once

#include "graph/graph.h"

// Adds to `to` what stands for the operator `node`. `operands` are its own, as values of `to`.
typedef wick_value rewrite_rule(wick_graph *to, const graph_node *node, wick_value *operands);

// `extra_input` names one more input, after the others. It may be NULL.
wick_status rewrite_graph(const wick_graph *graph, rewrite_rule *rule, const char *extra_input,
                          wick_graph **out_graph);
