// The grammar, in which a line's end is only a space:
//
//     graph(VALUE, ...):
//       VALUE, ... = namespace::name[attribute=..., ...](%operand, ...), scope: ... # comment
//       return (%result, ...)
//
// where a VALUE is `%name : TYPE`.
#include "compiler/formats/ir.h"

#include <string.h>

static const ir_type bare_tensor = {
    .spelling = "Tensor",
    .declared = {.kind = DECLARED_TENSOR, .dtype = DTYPE_UNKNOWN, .rank = -1},
};

static bool accept(scanner *in, const char *symbol) {
    scan_blank_lines(in);
    return scan_symbol(in, symbol);
}

static void expect(scanner *in, const char *symbol, const char *description) {
    if (!accept(in, symbol)) scanner_expected(in, description);
}

bool ir_starts_here(scanner in) {
    return accept(&in, "graph") && accept(&in, "(");
}

static const char *value_name(scanner *in) {
    expect(in, "%", "a value such as %x");
    size_t length = 0;
    while (is_name_part(in->at[length]) || in->at[length] == '.') length++;
    if (length == 0) scanner_expected(in, "a name after '%'");
    return scanner_take_name(in, length);
}

static void check_count(const scanner *in, size_t count, int limit, const char *what) {
    if (count >= (size_t)limit)
        scanner_refuse(in, scanner_place(in), WICK_LIMIT, "more than %d %s", limit, what);
}

static ir_values typed_values(scanner *in) {
    ir_values values = {0};
    do {
        check_count(in, values.count, GRAPH_MAX_LIST, "values in a row");
        ir_value *value = ARENA_NEW(in->memory, ir_value, 1);
        scan_blank_lines(in);
        value->where = scanner_place(in);
        value->name = value_name(in);
        value->type = &bare_tensor;
        if (accept(in, ":")) {
            scan_blank_lines(in);
            value->type = ir_parse_type(in);
        }
        IR_APPEND(in->memory, values, value);
    } while (accept(in, ","));
    return values;
}

static void define(scanner *in, ir_graph *tree, ir_values values) {
    for (size_t i = 0; i < values.count; i++) {
        ir_value *value = values.items[i];
        check_count(in, tree->defined.count, GRAPH_MAX_NODES, "values in a graph");
        if (names_find(&tree->names, value->name) >= 0)
            scanner_refuse(in, value->where, WICK_MALFORMED, "%%%s is defined twice", value->name);
        names_set(in->memory, &tree->names, value->name, (int32_t)tree->defined.count);
        IR_APPEND(in->memory, tree->defined, value);
    }
}

static ir_values operands(scanner *in, const ir_graph *tree) {
    ir_values values = {0};
    expect(in, "(", "'('");
    while (!accept(in, ")")) {
        if (values.count > 0) expect(in, ",", "',' or ')'");
        check_count(in, values.count, GRAPH_MAX_LIST, "operands");
        scan_blank_lines(in);
        const place where = scanner_place(in);
        const char *name = value_name(in);
        const int32_t index = names_find(&tree->names, name);
        if (index < 0 || !tree->defined.items)
            scanner_refuse(in, where, WICK_MALFORMED, "%%%s is not defined", name);
        IR_APPEND(in->memory, values, tree->defined.items[index]);
    }
    return values;
}

// Attributes come in many forms, and few matter. So this only finds where one ends.
static const char *attribute_spelling(scanner *in) {
    scan_blanks(in);
    const char *start = in->at;
    for (int depth = 0; depth > 0 || (*in->at != ',' && *in->at != ']');) {
        if (*in->at == '\0' || *in->at == '\n') scanner_expected(in, "']'");
        if (scan_string(in)) continue;
        depth += (strchr("([{", *in->at) != NULL) - (strchr(")]}", *in->at) != NULL);
        in->at++;
    }
    if (in->at == start) scanner_expected(in, "the attribute's value");
    const char *end = in->at;
    while (end[-1] == ' ') end--;
    const char *spelling = arena_string(in->memory, start, end - start);
    // C's printf may put a sign on a NaN, which PyTorch's parser then refuses.
    return strcmp(spelling, "-nan") == 0 ? "nan" : spelling;
}

static void attributes(scanner *in, ir_node *node) {
    do {
        check_count(in, node->attribute_count, GRAPH_MAX_LIST, "attributes");
        scan_blanks(in);
        const char *name = scan_name(in);
        if (!name) scanner_expected(in, "an attribute's name");
        expect(in, "=", "'='");
        const ir_attribute attribute = {name, attribute_spelling(in)};
        *ARENA_PUSH(in->memory, node->attributes, node->attribute_count) = attribute;
    } while (accept(in, ","));
    expect(in, "]", "']'");
}

const char *ir_attribute_of(const ir_node *node, const char *name) {
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0) return node->attributes[i].spelling;
    return NULL;
}

static const char *node_kind(scanner *in) {
    scan_blank_lines(in);
    const scanner start = *in;
    if (!scan_name(in) || !scan_symbol(in, "::") || !scan_name(in))
        scanner_expected(&start, "an operator such as aten::add");
    const char *kind = arena_string(in->memory, start.at, in->at - start.at);
    if (is_one_of(kind, "prim::If prim::Loop"))
        scanner_refuse(in, scanner_place(&start), WICK_UNSUPPORTED, "%s: wick has no control flow",
                       kind);
    return kind;
}

static ir_node node(scanner *in, ir_graph *tree) {
    ir_node read = {.where = scanner_place(in)};
    if (*in->at != '%' && *in->at != '=') scanner_expected(in, "a node or 'return'");
    if (*in->at == '%') read.outputs = typed_values(in);
    expect(in, "=", "'='");
    read.kind = node_kind(in);
    if (accept(in, "[")) attributes(in, &read);
    read.operands = operands(in, tree);
    define(in, tree, read.outputs);
    if (accept(in, ",")) {
        expect(in, "scope:", "'scope:'");
        in->at = strchrnul(in->at, '\n');
    }
    return read;
}

ir_graph ir_parse(scanner *in) {
    ir_graph tree = {0};
    expect(in, "graph", "'graph('");
    expect(in, "(", "'('");
    if (!accept(in, ")")) {
        tree.inputs = typed_values(in);
        expect(in, ")", "',' or ')'");
    }
    expect(in, ":", "':'");
    define(in, &tree, tree.inputs);
    for (scan_blank_lines(in); !scan_word(in, "return"); scan_blank_lines(in)) {
        check_count(in, tree.node_count, GRAPH_MAX_NODES, "nodes in a graph");
        const ir_node read = node(in, &tree);
        *ARENA_PUSH(in->memory, tree.nodes, tree.node_count) = read;
    }
    tree.return_place = scanner_place(in);
    tree.results = operands(in, &tree);
    scan_blank_lines(in);
    if (scan_word(in, "with"))
        scanner_refuse(in, scanner_place(in), WICK_UNSUPPORTED,
                       "this graph has subgraphs: give each of them by itself");
    if (*in->at) scanner_expected(in, "nothing after the graph's return");
    return tree;
}
