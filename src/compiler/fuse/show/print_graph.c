// The graph, with the arguments that it is being planned for. Constants and lists are written where
// they are used, and operands that have their default are left out.
#include "compiler/fuse/shape.h"
#include "compiler/fuse/show/notation.h"
#include "compiler/fuse/show/print.h"
#include "support/base/decimal.h"

#include <inttypes.h>
#include <string.h>

static void print_integers(text *out, const int64_t *numbers, int count) {
    text_print(out, "[");
    for (int i = 0; i < count; i++) text_print(out, "%s%" PRId64, i ? ", " : "", numbers[i]);
    text_print(out, "]");
}

static void print_tensor_type(text *out, const argument *tensor) {
    text_print(out, "%s", dtypes[tensor->dtype].name);
    print_integers(out, tensor->shape, tensor->rank);
    shape size = {.rank = tensor->rank};
    for (int d = 0; d < size.rank; d++) size.size[d] = tensor->shape[d];
    if (strides_have_format(&size, tensor->strides, FORMAT_CONTIGUOUS)) return;
    text_print(out, ", strides ");
    print_integers(out, tensor->strides, tensor->rank);
}

static void print_argument(text *out, const signature *call, size_t index) {
    static const char *const scalar_kinds[] = {[WICK_BOOL] = "bool",
                                               [WICK_INT] = "int",
                                               [WICK_FLOAT] = "float",
                                               [WICK_COMPLEX] = "complex"};
    const argument *given = &call->arguments[index];
    print_argument_name(out, call->graph, index);
    text_print(out, ": %s", given->per_position ? "list of " : "");
    switch (given->kind) {
    case ARGUMENT_NONE: text_print(out, "None"); return;
    case ARGUMENT_TENSOR: print_tensor_type(out, given); break;
    case ARGUMENT_SCALAR: text_print(out, "%s", scalar_kinds[given->scalar.kind]); break;
    case ARGUMENT_HOST_TENSOR: text_print(out, "%s[] on the host", dtypes[given->dtype].name);
    }
    if ((size_t)given->same_as != index)
        text_print(out, ", the same tensor as %s", argument_name(call->graph, given->same_as));
}

static void print_scalar(text *out, const wick_scalar *scalar) {
    if (scalar->kind == WICK_BOOL) {
        text_print(out, scalar->integer ? "True" : "False");
        return;
    }
    print_number(out, scalar->kind == WICK_INT ? TYPE_I64 : TYPE_F64, scalar_part(scalar, 0));
    if (scalar->kind != WICK_COMPLEX) return;
    text_print(out, " + ");
    print_number(out, TYPE_F64, scalar_part(scalar, 1));
    text_print(out, "j");
}

static bool holds_list(const wick_graph *graph, const graph_node *node) {
    for (int i = 0; i < node->operand_count; i++)
        if (graph->nodes[node->operands[i]].kind == GRAPH_LIST) return true;
    return false;
}

// A list of lists has a line too. Written in place, a list that holds another twice would double
// the text at each level.
static bool has_own_line(const wick_graph *graph, const graph_node *node) {
    return node->kind == GRAPH_OP || (node->kind == GRAPH_LIST && holds_list(graph, node));
}

static void print_value(text *out, const wick_graph *graph, wick_value value);

static void print_list(text *out, const wick_graph *graph, const graph_node *list) {
    text_print(out, "[");
    for (int i = 0; i < list->operand_count; i++) {
        if (i > 0) text_print(out, ", ");
        print_value(out, graph, list->operands[i]);
    }
    text_print(out, "]");
}

static void print_value(text *out, const wick_graph *graph, wick_value value) {
    const graph_node *node = &graph->nodes[value];
    if (has_own_line(graph, node))
        text_print(out, "%%%d", (int)value);
    else if (node->kind == GRAPH_INPUT)
        text_print(out, "%s", graph->inputs[node->input].name);
    else if (node->kind == GRAPH_SCALAR)
        print_scalar(out, &node->scalar);
    else if (node->kind == GRAPH_STRING)
        text_print(out, "'%s'", node->string);
    else if (node->kind == GRAPH_LIST)
        print_list(out, graph, node);
    else
        text_print(out, "None");
}

// `spelling` is a parameter's default, as Python spells it, or empty.
static bool is_default(const graph_node *node, const char *spelling) {
    if (node->kind == GRAPH_NONE) return strcmp(spelling, "None") == 0;
    if (node->kind == GRAPH_STRING)
        return spelling[0] == '\'' && strlen(spelling) == strlen(node->string) + 2 &&
               strncmp(spelling + 1, node->string, strlen(node->string)) == 0;
    if (node->kind != GRAPH_SCALAR || node->scalar.kind == WICK_COMPLEX) return false;
    if (node->scalar.kind == WICK_BOOL)
        return strcmp(spelling, node->scalar.integer ? "True" : "False") == 0;
    const char *end;
    const double number = decimal_parse(spelling, &end);
    const double own =
        node->scalar.kind == WICK_INT ? (double)node->scalar.integer : node->scalar.real;
    return end != spelling && number == own;
}

static void print_call(text *out, const wick_graph *graph, const graph_node *node) {
    const op_parameter *parameters = op_signature_of(node->op)->parameters;
    const char *separator = "";
    text_print(out, "%s%s(", ops[node->op].name, node->in_place ? "_" : "");
    for (int i = 0; i < node->operand_count; i++) {
        if (is_default(&graph->nodes[node->operands[i]], parameters[i].default_value)) continue;
        text_print(out, "%s", separator);
        if (parameters[i].default_value[0]) text_print(out, "%s=", parameters[i].name);
        print_value(out, graph, node->operands[i]);
        separator = ", ";
    }
    text_print(out, ")");
}

void print_graph(text *out, const signature *call) {
    const wick_graph *graph = call->graph;
    text_print(out, "graph:\n");
    for (size_t i = 0; i < graph->input_count; i++) {
        text_print(out, "  input ");
        print_argument(out, call, i);
        text_print(out, "\n");
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        const graph_node *node = &graph->nodes[i];
        if (!has_own_line(graph, node)) continue;
        text_print(out, "  %%%zu = ", i);
        (node->kind == GRAPH_OP ? print_call : print_list)(out, graph, node);
        text_print(out, "\n");
    }
    for (size_t i = 0; i < graph->result_count; i++) {
        text_print(out, "  result ");
        print_argument(out, call, graph->input_count + i);
        text_print(out, " = ");
        print_value(out, graph, graph->results[i].value);
        text_print(out, "\n");
    }
}
