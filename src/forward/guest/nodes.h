// Graphs that a program builds and edits node by node.
#pragma once

#include "forward/nodes.h"

// Where a node's parameters go.
typedef struct node_target {
    node_verb verb;
    void *graph; // Or the executable. NULL for SET_NODE.
    void *node;
    // The rest is for ADD_NODE.
    void **out;
    void *const *dependencies;
    size_t count;
    const uint64_t *edges;
} node_target;

#define ADDING(out, graph, dependencies, count)                                                    \
    (&(node_target){ADD_NODE, graph, NULL, out, dependencies, count, NULL})
#define SETTING_IN_GRAPH(node) (&(node_target){.verb = SET_NODE, NULL, node})
#define SETTING_IN(executable, node) (&(node_target){.verb = SET_EXECUTABLE_NODE, executable, node})

// A context may be NULL, for the current one.
int node_put(const node_target *target, node_parameters *given);
int node_put_empty(const node_target *target);
int node_put_kernel(const node_target *target, const kernel_node *given);
int node_put_fill(const node_target *target, const fill_node *given, void *context);
int node_put_copy(const node_target *target, const copy_node *given, void *context);
int node_put_plain_copy(const node_target *target, void *to, const void *from, size_t bytes);
int node_put_child(const node_target *target, void *graph);

int node_child_graph(void *node, void **out);
// `subject` is a graph or a node, as the list needs. `out` and `out_edges` may be NULL.
int nodes_list(node_list which, void *subject, void **out, uint64_t *out_edges, size_t *count);
