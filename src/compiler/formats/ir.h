// TorchScript IR, as PyTorch prints it. The tree holds any operator, so that a graph that wick
// cannot run can still be printed. It lives in the scanner's arena, on which faults are raised.
#pragma once

#include "compiler/formats/emitter.h"
#include "support/base/text.h"

typedef struct ir_type {
    const char *spelling; // As PyTorch's parser accepts it.
    declared_type declared;
    const char *foreign_dtype; // A tensor's dtype, if it is one that wick lacks.
    const char *device;        // A tensor's, or NULL.
} ir_type;

typedef struct ir_value {
    const char *name; // Without the '%'.
    const ir_type *type;
    place where;
    wick_value built;
} ir_value;

typedef struct ir_values {
    ir_value **items;
    size_t count;
} ir_values;

typedef struct ir_attribute {
    const char *name, *spelling;
} ir_attribute;

typedef struct ir_node {
    const char *kind; // "aten::add"
    place where;
    ir_values outputs, operands;
    ir_attribute *attributes;
    size_t attribute_count;
} ir_node;

typedef struct ir_graph {
    ir_values inputs, results;
    ir_node *nodes;
    size_t node_count;
    place return_place;
    ir_values defined; // By the text, in its order.
    name_table names;  // To indices into `defined`.
} ir_graph;

#define IR_APPEND(memory, values, value)                                                           \
    (*ARENA_PUSH(memory, (values).items, (values).count) = (value))

bool ir_starts_here(scanner in);
// Reads one graph, which must be the rest of the text.
ir_graph ir_parse(scanner *in);
const ir_type *ir_parse_type(scanner *in);
// The attribute's spelling, or NULL.
const char *ir_attribute_of(const ir_node *node, const char *name);

// Replaces the tensor constants, which PyTorch's parser refuses or misreads. One whose data the
// text lacks becomes an input, after the declared ones. One with a single element becomes a `full`.
void ir_lift_tensor_constants(arena *memory, ir_graph *tree);

void ir_print(const ir_graph *tree, text *out);
void ir_build(const scanner *in, const ir_graph *tree, wick_graph *graph);

// The part of ir_build that reads a prim::Constant.
wick_value ir_build_constant(emitter *out, const ir_node *node);
