// A graph on the wire. Operators go by name, and strings are only ever compared.
#include "runtime/remote/protocol.h"

#include "support/base/numbers.h"

static void put_declared(text *out, const declared_type *declared) {
    PUT_EACH(uint8_t, out, declared->kind, declared->scalar_kind, declared->dtype);
    PUT_EACH(uint8_t, out, declared->has_strides, declared->rank + 1);
    for (int d = 0; d < declared->rank; d++)
        PUT_EACH(int64_t, out, declared->sizes[d], declared->strides[d]);
}

static declared_type get_declared(decoder *in) {
    declared_type declared = {.kind = get_below(in, DECLARED_SCALAR + 1)};
    declared.scalar_kind = get_below(in, WICK_COMPLEX + 1);
    declared.dtype = get_below(in, DTYPE_UNKNOWN + 1);
    declared.has_strides = get_u8(in);
    declared.rank = get_below(in, WICK_MAX_RANK + 2) - 1;
    for (int d = 0; d < declared.rank; d++) {
        declared.sizes[d] = get_i64(in);
        declared.strides[d] = get_i64(in);
    }
    return declared;
}

static void put_node(text *out, const wick_graph *graph, const graph_node *node) {
    put_u8(out, node->kind);
    if (node->kind == GRAPH_INPUT) {
        put_string(out, graph->inputs[node->input].name);
        put_declared(out, &graph->inputs[node->input].declared);
    }
    if (node->kind == GRAPH_SCALAR) put_scalar(out, &node->scalar);
    if (node->kind == GRAPH_STRING) put_string(out, node->string);
    if (node->kind == GRAPH_OP) {
        put_string(out, ops[node->op].name);
        put_u8(out, node->in_place);
    }
    if (node->kind != GRAPH_OP && node->kind != GRAPH_LIST) return;
    PUT_EACH(uint32_t, out, node->line, node->operand_count);
    put_bytes(out, node->operands, node->operand_count * sizeof(wick_value));
}

static void get_node(decoder *in, wick_graph *graph) {
    graph_node node = {.kind = get_below(in, GRAPH_OP + 1)};
    wick_value operands[GRAPH_MAX_LIST];
    if (node.kind == GRAPH_INPUT) {
        if (wick_graph_input(graph, get_string(in)) != WICK_NO_VALUE)
            graph->inputs[graph->input_count - 1].declared = get_declared(in);
        return;
    }
    if (node.kind == GRAPH_SCALAR) node.scalar = get_scalar(in);
    if (node.kind == GRAPH_STRING) node.string = get_string(in);
    if (node.kind == GRAPH_OP) {
        const char *name = get_string(in);
        node.op = op_find(name, strlen(name));
        node.in_place = get_u8(in);
        in->failed |= node.op == OP_UNKNOWN;
    }
    if (node.kind == GRAPH_OP || node.kind == GRAPH_LIST) {
        graph->line = (int)(get_u32(in) & INT32_MAX);
        const uint32_t count = get_u32(in);
        in->failed = in->failed || count > GRAPH_MAX_LIST ||
                     (node.kind == GRAPH_OP && (int)count != op_signature_of(node.op)->count);
        node.operand_count = in->failed ? 0 : (int)count;
        get_bytes(in, operands, node.operand_count * sizeof *operands);
    }
    if (!in->failed) graph_add_like(graph, &node, operands);
}

void put_graph(text *out, const wick_graph *graph) {
    put_u32(out, graph->earlier_random_ops);
    PUT_EACH(uint8_t, out, graph->lays_out_as_declared, graph->skips_dropout,
             graph_cast_rules(graph));
    put_u32(out, graph->node_count);
    for (size_t i = 0; i < graph->node_count; i++) put_node(out, graph, &graph->nodes[i]);
    put_u32(out, graph->result_count);
    for (const graph_result *each = graph->results; each < graph->results + graph->result_count;
         each++) {
        put_string(out, each->name);
        put_u32(out, each->value);
        put_declared(out, &each->declared);
    }
}

wick_status get_graph(decoder *in, wick_graph **out_graph) {
    TRY(wick_graph_create(out_graph));
    wick_graph *graph = *out_graph;
    graph->earlier_random_ops = (int)min_i64(get_u32(in), GRAPH_MAX_NODES);
    graph->lays_out_as_declared = get_u8(in);
    graph->skips_dropout = get_u8(in);
    graph->cast_rules = get_u8(in);
    for (uint32_t left = get_count(in); left > 0 && !in->failed && graph->status == WICK_OK; left--)
        get_node(in, graph);
    for (uint32_t left = get_count(in); left > 0 && !in->failed && graph->status == WICK_OK;
         left--) {
        const char *name = get_string(in);
        wick_graph_result(graph, name, (wick_value)get_u32(in));
        if (graph->status == WICK_OK)
            graph->results[graph->result_count - 1].declared = get_declared(in);
    }
    wick_status status = wick_graph_status(graph);
    if (status == WICK_OK && in->failed) status = FAIL(WICK_MALFORMED, "a graph is malformed");
    if (status != WICK_OK) {
        wick_graph_destroy(graph);
        *out_graph = NULL;
    }
    return status;
}
