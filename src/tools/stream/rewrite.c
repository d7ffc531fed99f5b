#include "tools/stream/rewrite.h"

static wick_value copy_node(wick_graph *to, const graph_node *node, const wick_value *copies,
                            rewrite_rule *rule) {
    if (node->kind == GRAPH_INPUT) return to->inputs[node->input].value;
    wick_value operands[GRAPH_MAX_LIST];
    for (int i = 0; i < node->operand_count; i++) operands[i] = copies[node->operands[i]];
    to->line = node->line;
    return rule && node->kind == GRAPH_OP ? rule(to, node, operands)
                                          : graph_add_like(to, node, operands);
}

wick_status rewrite_graph(arena *memory, const wick_graph *from, rewriting changes,
                          wick_graph **out_graph) {
    wick_value *copies = ARENA_NEW(memory, wick_value, from->node_count);
    TRY(wick_graph_create(out_graph));
    wick_graph *to = *out_graph;
    for (size_t i = 0; i < from->input_count; i++) wick_graph_input(to, from->inputs[i].name);
    if (changes.extra_input) wick_graph_input(to, changes.extra_input);
    TRY(wick_graph_status(to));
    for (size_t i = 0; i < from->input_count; i++)
        to->inputs[i].declared = from->inputs[i].declared;
    for (size_t i = 0; i < from->node_count; i++)
        copies[i] = copy_node(to, &from->nodes[i], copies, changes.rule);
    for (size_t i = 0; i < from->result_count; i++) {
        wick_value value = copies[from->results[i].value];
        if (changes.widened && changes.widened[i])
            value = wick_graph_op(to, "widen", &value, NULL, 1);
        wick_graph_result(to, from->results[i].name, value);
    }
    return wick_graph_status(to);
}
