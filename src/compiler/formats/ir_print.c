// PyTorch's own layout, less the scopes, which its parser refuses, and the source locations.
#include "compiler/formats/ir.h"

static void print_typed(text *out, ir_values values, const char *separator) {
    for (size_t i = 0; i < values.count; i++)
        text_print(out, "%s%%%s : %s", i ? separator : "", values.items[i]->name,
                   values.items[i]->type->spelling);
}

static void print_operands(text *out, ir_values values) {
    text_print(out, "(");
    for (size_t i = 0; i < values.count; i++)
        text_print(out, "%s%%%s", i ? ", " : "", values.items[i]->name);
    text_print(out, ")\n");
}

static void print_node(text *out, const ir_node *node) {
    text_print(out, "  ");
    print_typed(out, node->outputs, ", ");
    text_print(out, " = %s", node->kind);
    for (size_t i = 0; i < node->attribute_count; i++)
        text_print(out, "%s%s=%s", i ? ", " : "[", node->attributes[i].name,
                   node->attributes[i].spelling);
    if (node->attribute_count) text_print(out, "]");
    print_operands(out, node->operands);
}

void ir_print(const ir_graph *tree, text *out) {
    text_print(out, "graph(");
    print_typed(out, tree->inputs, ",\n      ");
    text_print(out, "):\n");
    for (size_t i = 0; i < tree->node_count; i++) print_node(out, &tree->nodes[i]);
    text_print(out, "  return ");
    print_operands(out, tree->results);
}
