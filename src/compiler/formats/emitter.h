// The graph builder, as the parsers use it: a failure is raised at once, with its place.
#pragma once

#include "compiler/formats/names.h"
#include "compiler/formats/scanner.h"
#include "compiler/graph/graph.h"
#include "support/base/numbers.h"

typedef struct emitter {
    wick_graph *graph;
    const scanner *in;
    place where; // What new values and failures are blamed on.
    name_table result_names;
} emitter;

// A zeroed list is empty and ready.
typedef struct operand_list {
    wick_value *values;
    const char **keywords; // NULL for a positional operand.
    size_t count;
} operand_list;

#define EMITTER_REFUSE(out, ...) scanner_refuse((out)->in, (out)->where, __VA_ARGS__)

void emitter_move(emitter *out, place where);
void operands_add(emitter *out, operand_list *list, const char *keyword, wick_value value);

// Valid until the next value is emitted.
static inline const graph_node *node_of(const emitter *out, wick_value value) {
    return &out->graph->nodes[value];
}

// Takes what a call of the builder gave, and raises if that failed.
wick_value emitted(emitter *out, wick_value value);
wick_value emit_none(emitter *out);
wick_value emit_scalar(emitter *out, wick_scalar scalar);
wick_value emit_int(emitter *out, int64_t value);
wick_value emit_dtype(emitter *out, dtype type);
wick_value emit_string(emitter *out, const char *string);
wick_value emit_list(emitter *out, const wick_value *items, size_t count);
wick_value emit_call(emitter *out, const char *op, const operand_list *operands);
#define EMIT_OP(out, op, ...)                                                                      \
    emit_call(out, op,                                                                             \
              &(operand_list){.values = (wick_value[]){__VA_ARGS__},                               \
                              .count = COUNT_OF(((wick_value[]){__VA_ARGS__}))})

// Item `index` of a list that is being unpacked into `count` names.
wick_value emit_unpack(emitter *out, wick_value list, size_t index, size_t count);

// A result whose name is NULL or taken is called out0, out1... by its position.
void emit_result(emitter *out, const char *name, wick_value value);
