// Reads a call of ATen's, whose operands are all positional, by the rows of spellings.def.
#include "compiler/graph/graph.h"
#include "compiler/graph/spellings.h"
#include "support/base/words.h"

#include <string.h>

typedef struct keyword_call {
    const char *op;
    size_t count;
    wick_value operands[OP_MAX_PARAMETERS];
    const char *keywords[OP_MAX_PARAMETERS];
} keyword_call;

// TorchScript names a device by a string, and its Device type declares nothing of an input.
static bool is_device(const wick_graph *graph, const graph_node *node) {
    if (node->kind == GRAPH_INPUT) return graph->inputs[node->input].declared.kind == DECLARED_ANY;
    return node->kind == GRAPH_STRING || node->kind == GRAPH_NONE;
}

// The kind of a constant number, or of an input that is declared as a number. Otherwise -1.
static int kind_of_number(const wick_graph *graph, const graph_node *node) {
    if (node->kind == GRAPH_SCALAR) return (int)node->scalar.kind;
    if (node->kind != GRAPH_INPUT) return -1;
    const declared_type *declared = &graph->inputs[node->input].declared;
    return declared->kind == DECLARED_SCALAR ? (int)declared->scalar_kind : -1;
}

// The name of the operator that a row reads `name` as, or NULL if the row is for another.
static const char *operator_of_row(const spelling_row *row, const char *name) {
    if (row->kind != SPELLING_ATEN && row->kind != SPELLING_READ) return NULL;
    if (row->theirs[0] == '$') return is_one_of(name, row->ours) ? name : NULL;
    return starts_with(row->theirs, name) && row->theirs[strlen(name)] == '(' ? row->ours : NULL;
}

// Gives false if the operands are not those of the row's call.
static bool read_by_row(const wick_graph *graph, const spelling_row *row,
                        const wick_value *operands, size_t count, keyword_call *out) {
    const op_code op = op_spelled(out->op, NULL);
    const char *at = strchr(row->theirs, '(');
    for (size_t i = 0; i < count; i++) {
        at += strspn(at, "(, ");
        const graph_node *node = &graph->nodes[operands[i]];
        if (*at == ')' || (starts_with(at, "@device") && !is_device(graph, node))) return false;
        at += *at == '@';
        const size_t length = strcspn(at, ":,)");
        if (starts_with(at + length, ":b") && kind_of_number(graph, node) != WICK_BOOL)
            return false;
        const int parameter = op_find_parameter(op, at, length);
        at += strcspn(at, ",)");
        if (parameter < 0) continue;
        out->keywords[out->count] = op_signature_of(op)->parameters[parameter].name;
        out->operands[out->count++] = operands[i];
    }
    return *at == ')';
}

// ATen's sizes are always a list, so a lone number is a dtype.
static bool is_bit_cast(const wick_graph *graph, const char *name, const wick_value *operands,
                        size_t count) {
    if (count != 2 || !is_one_of(name, "view view_copy")) return false;
    const graph_node *second = &graph->nodes[operands[1]];
    return kind_of_number(graph, second) >= 0 || second->op == OP_dtype;
}

wick_value graph_add_aten(wick_graph *graph, const char *name, const wick_value *operands,
                          size_t count) {
    if (!graph_has_values(graph, operands, count)) return WICK_NO_VALUE;
    // The back end registers a few of wick's own operators with PyTorch.
    const bool is_known = starts_with(name, "aten::") || starts_with(name, "wick::");
    const char *own = is_known ? name + strlen("aten::") : "";
    if (starts_with(own, "special_")) own += strlen("special_");
    for (const spelling_row *row = spellings; row->ours; row++) {
        keyword_call call = {.op = operator_of_row(row, own)};
        if (!call.op || !read_by_row(graph, row, operands, count, &call)) continue;
        if (row->detail) {
            call.keywords[call.count] = row->detail;
            call.operands[call.count++] = wick_graph_scalar(graph, wick_bool(true).scalar);
        }
        return wick_graph_op(graph, call.op, call.operands, call.keywords, call.count);
    }
    if (is_bit_cast(graph, own, operands, count)) own = "view_dtype";
    if (op_spelled(own, NULL) == OP_UNKNOWN)
        return graph_fail(graph, FAIL(WICK_UNSUPPORTED, "unknown operator '%s'", name));
    // This overload takes only the counts and their sum, and gives indices.
    if (strcmp(own, "repeat_interleave") == 0 && count == 2)
        return graph_fail(graph, FAIL(WICK_UNSUPPORTED, "'%s' takes one count in wick", name));
    return wick_graph_op(graph, own, operands, NULL, count);
}
