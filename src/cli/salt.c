#include "cli/salt.h"

#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>

bool op_is_random(op_code op) {
    return op == OP_rand || op == OP_randn || op == OP_rand_like || op == OP_randn_like;
}

static wick_value copy_op(wick_graph *to, const graph_node *node, wick_value *operands,
                          wick_value salt) {
    const char *keywords[OP_MAX_PARAMETERS];
    for (int i = 0; i < node->operand_count; i++) {
        keywords[i] = op_signature_of(node->op)->parameters[i].name;
        if (op_is_random(node->op) && strcmp(keywords[i], "seed") == 0)
            operands[i] = wick_graph_op(to, "add", (wick_value[]){operands[i], salt}, NULL, 2);
    }
    char name[OP_MAX_NAME + 1];
    snprintf(name, sizeof name, "%s%s", ops[node->op].name, node->in_place ? "_" : "");
    return wick_graph_op(to, name, operands, keywords, node->operand_count);
}

static wick_value copy_node(wick_graph *to, const graph_node *node, const wick_value *copies,
                            wick_value salt) {
    wick_value operands[GRAPH_MAX_LIST];
    for (int i = 0; i < node->operand_count; i++) operands[i] = copies[node->operands[i]];
    to->line = node->line;
    switch (node->kind) {
    case GRAPH_INPUT: return to->inputs[node->input].value;
    case GRAPH_NONE: return wick_graph_none(to);
    case GRAPH_SCALAR: return wick_graph_scalar(to, node->scalar);
    case GRAPH_STRING: return wick_graph_string(to, node->string);
    case GRAPH_LIST: return wick_graph_list(to, operands, node->operand_count);
    default: return copy_op(to, node, operands, salt);
    }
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
