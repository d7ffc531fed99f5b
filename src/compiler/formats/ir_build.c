// From the syntax tree to a graph: inputs, results, and the nodes that are no plain operator.
#include "compiler/formats/ir.h"

#include "support/base/numbers.h"

static wick_value operand(const ir_node *node, size_t index) {
    return node->operands.items[index]->built;
}

static operand_list all_operands(emitter *out, const ir_node *node) {
    operand_list all = {0};
    for (size_t i = 0; i < node->operands.count; i++)
        operands_add(out, &all, NULL, operand(node, i));
    return all;
}

static wick_value build_operator(emitter *out, const ir_node *node) {
    const operand_list all = all_operands(out, node);
    if (strcmp(node->kind, "prim::TupleIndex") == 0) return emit_call(out, "getitem", &all);
    if (strcmp(node->kind, "prim::dtype") == 0) return emit_call(out, "dtype", &all);
    return emitted(out, graph_add_aten(out->graph, node->kind, all.values, all.count));
}

static wick_value build_list(emitter *out, const ir_node *node) {
    const operand_list items = all_operands(out, node);
    return emit_list(out, items.values, items.count);
}

static wick_value build_identity(emitter *out, const ir_node *node) {
    (void)out;
    return operand(node, 0);
}

static wick_value integer_attribute(emitter *out, const ir_node *node, const char *name) {
    const char *spelling = ir_attribute_of(node, name);
    scanner in = *out->in;
    in.at = in.line_start = spelling ? spelling : "";
    wick_scalar number;
    if (!scan_number(&in, scan_symbol(&in, "-"), &number) || number.kind != WICK_INT || *in.at)
        EMITTER_REFUSE(out, WICK_MALFORMED, "%s needs an integer '%s'", node->kind, name);
    return emit_scalar(out, number);
}

static wick_value build_chunk(emitter *out, const ir_node *node) {
    const wick_value chunks = integer_attribute(out, node, "chunks");
    const wick_value dim = integer_attribute(out, node, "dim");
    return EMIT_OP(out, "chunk", operand(node, 0), chunks, dim);
}

static wick_value build_number_as_tensor(emitter *out, const ir_node *node) {
    const wick_value type =
        emit_dtype(out, dtype_widest(node->operands.items[0]->type->declared.scalar_kind));
    return EMIT_OP(out, "scalar_tensor", operand(node, 0), type);
}

static wick_value build_complex_number(emitter *out, const ir_node *node) {
    const wick_value unit = emit_scalar(out, (wick_scalar){.kind = WICK_COMPLEX, .imaginary = 1});
    const wick_value imaginary = EMIT_OP(out, "mul", operand(node, 1), unit);
    return EMIT_OP(out, "add", operand(node, 0), imaginary);
}

// What autocast does depends on the device it ran on. The output's type records what it did.
static wick_value build_autocast(emitter *out, const ir_node *node) {
    const dtype recorded = node->outputs.items[0]->type->declared.dtype;
    if (recorded == DTYPE_UNKNOWN)
        EMITTER_REFUSE(out, WICK_UNSUPPORTED, "%s needs the dtype of its output", node->kind);
    const wick_value type = emit_dtype(out, recorded);
    return EMIT_OP(out, "to", operand(node, 0), type);
}

static wick_value build_sum_to_size(emitter *out, const ir_node *node) {
    if (node_of(out, operand(node, 1))->kind != GRAPH_NONE)
        EMITTER_REFUSE(out, WICK_UNSUPPORTED, "%s is supported only with a size of None",
                       node->kind);
    return operand(node, 0);
}

static wick_value build_dropout(emitter *out, const ir_node *node) {
    const graph_node *training = node_of(out, operand(node, 2));
    if (training->kind != GRAPH_SCALAR || training->scalar.integer)
        EMITTER_REFUSE(out, WICK_UNSUPPORTED, "%s is supported only with train=False", node->kind);
    return operand(node, 0);
}

enum { ANY_COUNT = -1 };

static const struct special_node {
    const char *kinds;
    wick_value (*build)(emitter *out, const ir_node *node);
    int operand_count;
    bool unpacks; // Gives a list of its outputs, even if there is only one.
} special_nodes[] = {
    {"prim::Constant", ir_build_constant, 0, false},
    {"prim::ListConstruct prim::TupleConstruct", build_list, ANY_COUNT, false},
    {"aten::item aten::FloatImplicit", build_identity, 1, false}, // A tensor serves as a number.
    {"prim::ListUnpack prim::TupleUnpack", build_identity, 1, true},
    {"prim::TupleIndex", build_operator, 2, false},
    {"prim::ConstantChunk", build_chunk, 1, true},
    {"prim::NumToTensor", build_number_as_tensor, 1, false},
    {"aten::Complex", build_complex_number, 2, false},
    {"prim::dtype", build_operator, 1, false},
    {"aten::_autocast_to_reduced_precision", build_autocast, 5, false},
    {"aten::_autocast_to_full_precision", build_autocast, 3, false},
    {"aten::_grad_sum_to_size", build_sum_to_size, 2, false},
    {"aten::dropout", build_dropout, 3, false},
};

static const struct special_node *find_special(emitter *out, const ir_node *node) {
    for (size_t i = 0; i < COUNT_OF(special_nodes); i++) {
        const struct special_node *special = &special_nodes[i];
        if (!is_one_of(node->kind, special->kinds)) continue;
        if (special->operand_count != ANY_COUNT &&
            (size_t)special->operand_count != node->operands.count)
            EMITTER_REFUSE(out, WICK_MALFORMED, "%s takes %d operands, not %zu", node->kind,
                           special->operand_count, node->operands.count);
        if (node->outputs.count == 0 || (node->outputs.count > 1 && !special->unpacks))
            EMITTER_REFUSE(out, WICK_MALFORMED, "%s cannot have %zu outputs", node->kind,
                           node->outputs.count);
        return special;
    }
    return NULL;
}

static void build_node(emitter *out, const ir_node *node) {
    emitter_move(out, node->where);
    const struct special_node *special = find_special(out, node);
    const wick_value value = special ? special->build(out, node) : build_operator(out, node);
    const size_t count = node->outputs.count;
    const bool unpacks = count > 1 || (special && special->unpacks);
    for (size_t i = 0; i < count; i++)
        node->outputs.items[i]->built = unpacks ? emit_unpack(out, value, i, count) : value;
}

static void build_input(emitter *out, ir_value *input) {
    emitter_move(out, input->where);
    if (input->type->foreign_dtype)
        EMITTER_REFUSE(out, WICK_UNSUPPORTED, "%%%s has the dtype %s, which wick lacks",
                       input->name, input->type->foreign_dtype);
    input->built = emitted(out, wick_graph_input(out->graph, input->name));
    out->graph->inputs[out->graph->input_count - 1].declared = input->type->declared;
}

static void build_result(emitter *out, const ir_value *result) {
    const graph_node node = *node_of(out, result->built);
    if (node.kind != GRAPH_LIST) {
        emit_result(out, result->name, result->built);
        out->graph->results[out->graph->result_count - 1].declared = result->type->declared;
        return;
    }
    for (int i = 0; i < node.operand_count; i++) emit_result(out, NULL, node.operands[i]);
}

void ir_build(const scanner *in, const ir_graph *tree, wick_graph *graph) {
    emitter out = {.graph = graph, .in = in};
    for (size_t i = 0; i < tree->inputs.count; i++) build_input(&out, tree->inputs.items[i]);
    for (size_t i = 0; i < tree->node_count; i++) build_node(&out, &tree->nodes[i]);
    emitter_move(&out, tree->return_place);
    for (size_t i = 0; i < tree->results.count; i++) build_result(&out, tree->results.items[i]);
}
