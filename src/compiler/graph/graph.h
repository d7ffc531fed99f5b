// A graph from the inside: the user's own operators, in order, before any decomposition.
#pragma once

#include "compiler/graph/dtype.h"
#include "compiler/graph/ops.h"
#include "support/base/arena.h"

#include <stdatomic.h>

enum {
    GRAPH_MAX_NODES = 1 << 16,
    GRAPH_MAX_INPUTS = 1024,
    GRAPH_MAX_RESULTS = 1024,
    GRAPH_MAX_LIST = 1024,
};

// The values of torch.memory_format, which "to", "clone" and "contiguous" take as integers.
enum { FORMAT_CONTIGUOUS, FORMAT_PRESERVE, FORMAT_CHANNELS_LAST, FORMAT_CHANNELS_LAST_3D };

typedef enum graph_node_kind {
    GRAPH_INPUT,
    GRAPH_NONE,
    GRAPH_SCALAR, // Also a dtype, as PyTorch's ScalarType number.
    GRAPH_STRING,
    GRAPH_LIST,
    GRAPH_OP,
} graph_node_kind;

typedef struct graph_node {
    graph_node_kind kind;
    int line; // In the source text, or 0.
    int input;
    wick_scalar scalar;
    bool is_dtype; // The scalar was given as a dtype, which tells x.view(dtype) from x.view(size).
    const char *string;
    op_code op;
    bool in_place;
    int operand_count; // A list's items, or one operand for each parameter of the signature.
    const wick_value *operands;
} graph_node;

typedef enum declared_kind { DECLARED_ANY, DECLARED_TENSOR, DECLARED_SCALAR } declared_kind;

// The type that TorchScript or torch.compile gives an input or a result. A call must pass an input
// of the declared kind, but its dtype and sizes are only an example.
typedef struct declared_type {
    declared_kind kind;
    wick_scalar_kind scalar_kind;
    dtype dtype; // DTYPE_UNKNOWN for a bare `Tensor`.
    int rank;    // -1 if not given.
    bool has_strides;
    int64_t sizes[WICK_MAX_RANK]; // -1 where a size is symbolic.
    int64_t strides[WICK_MAX_RANK];
} declared_type;

typedef struct named_value {
    const char *name;
    wick_value value;
    declared_type declared;
} graph_input, graph_result;

struct wick_graph {
    arena memory;
    atomic_int references;
    atomic_bool frozen;
    wick_status status;
    char *message; // Of the first failure.
    int line;      // A parser sets this, and new nodes and errors take it.
    // Random numbers depend on how many random operators come first. A graph that is cut out of
    // another has here the count of those before it, so that it draws the same numbers.
    int earlier_random_ops;
    // Each result is a new dense tensor, with its dimensions in the order of its declared strides.
    bool lays_out_as_declared;
    bool skips_dropout; // So that results can be compared with those of another generator.
    int cast_rules;     // On a worker: what graph_cast_rules gave its client.
    size_t node_count, input_count, result_count;
    graph_node *nodes;
    graph_input *inputs;
    graph_result *results;
};

// Shares the graph, which can then no longer be extended. wick_graph_destroy drops a share.
wick_graph *graph_retain(wick_graph *graph);

// The ways in which newer versions of PyTorch cast otherwise than 2.11.
enum {
    CASTS_SATURATE_E4M3 = 1,      // What is too large becomes the largest value, and not NaN.
    CASTS_ROUND_DOUBLES_ONCE = 2, // To a half or a float8, and not to a float32 first.
};

// Graphs cast as 2.11 does, until the Python package gives the rules of the PyTorch that it finds.
void graph_follow_cast_rules(int rules);
int graph_cast_rules(const wick_graph *graph);

bool graph_updates_inputs(const wick_graph *graph);
// Whether a report should list it: the nodes that only unpack a list are left out.
bool node_is_named_operator(const graph_node *node);

// Adds a constant, list or operator of another graph, on operands of this one.
wick_value graph_add_like(wick_graph *graph, const graph_node *node, const wick_value *operands);
// As wick_graph_op, for a call of ATen's. `name` is such as "aten::add", and the operands are all
// the arguments of one of its overloads, in the order of its schema.
wick_value graph_add_aten(wick_graph *graph, const char *name, const wick_value *operands,
                          size_t count);

// Makes the failure that was just raised the graph's own, and gives WICK_NO_VALUE.
wick_value graph_fail(wick_graph *graph, wick_status status);
// False if the graph has failed, or fails now since these are not all values of it.
bool graph_has_values(wick_graph *graph, const wick_value *values, size_t count);
