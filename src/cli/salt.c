#include "cli/salt.h"

#include "base/numbers.h"

#include <stdlib.h>

static wick_value copy_node(wick_graph *to, const graph_node *node, const wick_value *copies,
                            wick_value salt) {
    if (node->kind == GRAPH_INPUT) return to->inputs[node->input].value;
    wick_value operands[GRAPH_MAX_LIST];
    for (int i = 0; i < node->operand_count; i++) operands[i] = copies[node->operands[i]];
    to->line = node->line;
    if (node->kind == GRAPH_OP && op_is_random(node->op)) {
        const int seed = op_find_parameter(node->op, "seed", strlen("seed"));
        wick_value terms[] = {operands[seed], salt};
        // A dropout with a seed ignores its place, so each that has none gets its own.
        if (terms[0] != WICK_NO_VALUE && to->nodes[terms[0]].kind == GRAPH_NONE)
            terms[0] = wick_graph_scalar(to, wick_int((int64_t)to->node_count).scalar);
        operands[seed] = wick_graph_op(to, "add", terms, NULL, 2);
    }
    return graph_add_like(to, node, operands);
}

static wick_status copy_graph(const wick_graph *from, wick_graph *to, wick_value *copies) {
    for (size_t i = 0; i < from->input_count; i++) wick_graph_input(to, from->inputs[i].name);
    const wick_value salt = wick_graph_input(to, "salt");
    TRY(wick_graph_status(to));
    for (size_t i = 0; i < from->input_count; i++)
        to->inputs[i].declared = from->inputs[i].declared;
    for (size_t i = 0; i < from->node_count; i++)
        copies[i] = copy_node(to, &from->nodes[i], copies, salt);
    for (size_t i = 0; i < from->result_count; i++)
        wick_graph_result(to, from->results[i].name, copies[from->results[i].value]);
    return wick_graph_status(to);
}

wick_status salt_graph(const wick_graph *graph, wick_graph **out_salted) {
    wick_graph *salted;
    TRY(wick_graph_create(&salted));
    wick_value *copies = calloc(graph->node_count, sizeof *copies);
    const wick_status status = copies ? copy_graph(graph, salted, copies) : FAIL_NO_MEMORY();
    free(copies);
    if (status == WICK_OK)
        *out_salted = salted;
    else
        wick_graph_destroy(salted);
    return status;
}

int64_t salt_for(const char *tensor_name, int64_t slab) {
    if (!tensor_name && slab == 0) return 0;
    const uint64_t name_hash = tensor_name ? hash_bytes(0, tensor_name, strlen(tensor_name)) : 0;
    // 52 bits, so that the sum is exact even as a double.
    return (int64_t)(hash_word(hash_word(name_hash, slab), 0) >> 12);
}
