// The nodes of a graph that a program builds or edits itself. A test holds the structs to NVIDIA's.
//
// A node's handle is the worker's own, as an address on the GPU is. Every kind of node, of the
// driver or the runtime, travels as the driver's CUgraphNodeParams, in which a function or a graph
// is its number. The context is that of the request's device.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct kernel_node {
    const void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra;
    const void *kernel; // If there is no function. The runtime's struct ends before it.
    void *context;
} kernel_node;

typedef struct fill_node {
    void *to;
    size_t pitch;
    unsigned value, element_bytes;
    size_t width, height;
} fill_node;

typedef struct copy_node {
    struct copy_side {
        size_t corner[4];
        int memory_type;
        const void *host, *device, *array, *unused;
        size_t pitch, height;
    } from, to;
    size_t width, height, depth;
} copy_node;

typedef struct node_parameters {
    int type, unused[3];
    union {
        int64_t words[30];
        kernel_node kernel;
        struct {
            int flags[2];
            void *context;
            copy_node sides;
        } copy;
        struct {
            fill_node area;
            void *context;
        } fill;
        struct {
            void *graph;
            int is_moved;
        } child;
        struct {
            uint64_t condition;
            int type;
            unsigned body_count;
            void **bodies;
            void *context;
        } conditional;
    };
} node_parameters;

// FORWARD_NODE begins with one of these, a graph or an executable or 0, and a node or 0. Then come
// the count of dependencies, those, whether there are edges, those, and the parameters. A kernel's
// own follow, or the numbers for a conditional node's bodies. Adding a node is answered with it.
typedef enum node_verb { ADD_NODE, SET_NODE, SET_EXECUTABLE_NODE, NODE_VERBS } node_verb;

// What FORWARD_NODES lists. The first two are of a graph, and the others of a node.
typedef enum node_list { ALL_NODES, ROOT_NODES, NODES_BEFORE, NODES_AFTER, NODE_LISTS } node_list;

enum { MOST_LISTED_NODES = 1 << 20, MOST_BODIES = 1024 };
