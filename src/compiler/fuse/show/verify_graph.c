// A graph is in order and fits the table of operators, and its arguments are well formed. Whether
// they suit the operators is the caller's concern, which decomposition checks.
#include "compiler/fuse/shape.h"
#include "compiler/fuse/show/rules.h"
#include "compiler/fuse/show/verify.h"

static wick_status verify_operator(const graph_node *node) {
    EXPECT((unsigned)node->op < OP_COUNT, "there is no operator %d", node->op);
    const int wanted = op_signature_of(node->op)->count;
    EXPECT(node->operand_count == wanted, "%s takes %d operands, but has %d", ops[node->op].name,
           wanted, node->operand_count);
    return WICK_OK;
}

static wick_status verify_node(const wick_graph *graph, size_t index) {
    const graph_node *node = &graph->nodes[index];
    EXPECT((unsigned)node->kind <= GRAPH_OP, "there is no kind of node %d", node->kind);
    if (node->kind == GRAPH_OP)
        TRY(verify_operator(node));
    else
        EXPECT(!node->in_place, "only an operator can work in place");
    EXPECT(node->kind == GRAPH_OP || node->kind == GRAPH_LIST || node->operand_count == 0,
           "only operators and lists have operands");
    for (int i = 0; i < node->operand_count; i++)
        EXPECT((size_t)node->operands[i] < index, "operand %d is not defined before it", i);
    if (node->kind == GRAPH_INPUT)
        EXPECT((size_t)node->input < graph->input_count &&
                   (size_t)graph->inputs[node->input].value == index,
               "it is not the value of input %d", node->input);
    EXPECT(node->kind != GRAPH_STRING || node->string, "a string has no text");
    EXPECT(node->kind != GRAPH_SCALAR || (unsigned)node->scalar.kind <= WICK_COMPLEX,
           "there is no kind of scalar %d", node->scalar.kind);
    return WICK_OK;
}

static wick_status verify_tensor(const argument *given) {
    EXPECT((unsigned)given->dtype < DTYPE_COUNT, "there is no dtype %d", given->dtype);
    EXPECT((unsigned)given->rank <= WICK_MAX_RANK, "it has %d dimensions", given->rank);
    shape size = {.rank = given->rank};
    for (int d = 0; d < size.rank; d++) size.size[d] = given->shape[d];
    EXPECT(shape_is_valid(&size), "it has the shape %s", shape_print(&size).text);
    return WICK_OK;
}

static wick_status verify_argument(const signature *call, size_t index) {
    const wick_graph *graph = call->graph;
    const bool is_input = index < graph->input_count;
    const wick_value value =
        is_input ? graph->inputs[index].value : graph->results[index - graph->input_count].value;
    EXPECT((size_t)value < graph->node_count, "its value is not in the graph");
    EXPECT(!is_input || graph->nodes[value].kind == GRAPH_INPUT, "its value is not an input");

    const argument *given = &call->arguments[index];
    EXPECT(call->listed || !given->per_position, "it is a list, in a call with none");
    if (given->kind == ARGUMENT_NONE) return WICK_OK;
    EXPECT((size_t)given->same_as <= index &&
               call->arguments[given->same_as].same_as == given->same_as,
           "it is said to be argument %d, which is not its first name", given->same_as);
    return given->kind == ARGUMENT_TENSOR ? verify_tensor(given) : WICK_OK;
}

wick_status verify_graph(const signature *call) {
    const wick_graph *graph = call->graph;
    for (size_t i = 0; i < graph->node_count; i++) TRY_IN(verify_node(graph, i), "%%%zu", i);
    for (size_t i = 0; i < argument_count(graph); i++)
        TRY_IN(verify_argument(call, i), "'%s'", argument_name(graph, i));
    return WICK_OK;
}
