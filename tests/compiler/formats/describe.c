#include "describe.h"

#include "compiler/graph/graph.h"
#include "support/base/text.h"

#include <stdio.h>
#include <string.h>

static void print_value(text *out, const wick_graph *graph, wick_value value);

static void print_scalar(text *out, wick_scalar scalar) {
    char real[32];
    snprintf(real, sizeof real, "%g", scalar.real);
    switch (scalar.kind) {
    case WICK_BOOL: text_print(out, "%s", scalar.integer ? "True" : "False"); break;
    case WICK_INT: text_print(out, "%lld", (long long)scalar.integer); break;
    case WICK_FLOAT: text_print(out, "%s%s", real, strpbrk(real, ".en") ? "" : ".0"); break;
    case WICK_COMPLEX: text_print(out, "%s%+gj", real, scalar.imaginary); break;
    }
}

static void print_op(text *out, const wick_graph *graph, const graph_node *node) {
    text_print(out, "%s%s(", ops[node->op].name, node->in_place ? "_" : "");
    bool skipped = false;
    for (int i = 0; i < node->operand_count; i++) {
        const op_parameter *parameter = &op_signature_of(node->op)->parameters[i];
        text operand = {0};
        print_value(&operand, graph, node->operands[i]);
        if (strcmp(operand.data, parameter->default_value) == 0)
            skipped = true;
        else
            text_print(out, "%s%s%s%s", i ? ", " : "", skipped ? parameter->name : "",
                       skipped ? "=" : "", operand.data);
        text_release(&operand);
    }
    text_print(out, ")");
}

static void print_value(text *out, const wick_graph *graph, wick_value value) {
    const graph_node *node = &graph->nodes[value];
    switch (node->kind) {
    case GRAPH_INPUT: text_print(out, "%s", graph->inputs[node->input].name); break;
    case GRAPH_NONE: text_print(out, "None"); break;
    case GRAPH_SCALAR: print_scalar(out, node->scalar); break;
    case GRAPH_STRING: text_print(out, "'%s'", node->string); break;
    case GRAPH_OP: print_op(out, graph, node); break;
    case GRAPH_LIST:
        text_print(out, "[");
        for (int i = 0; i < node->operand_count; i++) {
            text_print(out, "%s", i ? ", " : "");
            print_value(out, graph, node->operands[i]);
        }
        text_print(out, "]");
    }
}

const char *describe(const wick_graph *graph) {
    static text out;
    out.length = 0;
    for (size_t i = 0; i < graph->input_count; i++) text_print(&out, "%s ", graph->inputs[i].name);
    text_print(&out, "->");
    for (size_t i = 0; i < graph->result_count; i++) {
        text_print(&out, " %s=", graph->results[i].name);
        print_value(&out, graph, graph->results[i].value);
    }
    return out.data;
}

const char *describe_text(const char *source) {
    wick_graph *graph;
    assert_ok(wick_graph_parse(source, strlen(source), &graph));
    const char *description = describe(graph);
    wick_graph_destroy(graph);
    return description;
}

wick_status try_parse(const char *source) {
    wick_graph *graph;
    const wick_status status = wick_graph_parse(source, strlen(source), &graph);
    assert_int_equal(graph == NULL, status != WICK_OK);
    wick_graph_destroy(graph);
    return status;
}
