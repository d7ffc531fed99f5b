// Graphs to and from Python, as a node for each value: see `Node` in python/wick/_values.py.
#include "python/call.h"

typedef struct builder {
    arena *memory;
    wick_graph *graph;
    PyObject *examples; // Of the inputs, then the results. NULL if their types are not declared.
    wick_value *values; // By node. An ATen call may add several values, such as its defaults.
    Py_ssize_t built;   // The nodes so far.
} builder;

static void require(builder *b, bool condition) {
    if (!condition) arena_raise(b->memory, WICK_INVALID, "a node is malformed");
}

static const char *text_of(builder *b, PyObject *string) {
    const char *text = PyUnicode_AsUTF8AndSize(string, NULL);
    require(b, text);
    return text;
}

static wick_value value_of(builder *b, PyObject *number) {
    const Py_ssize_t index = PyLong_AsSsize_t(number);
    require(b, index >= 0 && index < b->built);
    return b->values[index];
}

static void read_integers(builder *b, PyObject *tuple, int count, int64_t *out) {
    require(b, PyTuple_Size(tuple) == count);
    for (int i = 0; i < count; i++) out[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    require(b, !PyErr_Occurred());
}

// Gives an input or a result the type of its example: see Function in _core.pyi.
static void declare(builder *b, size_t argument, declared_type *out) {
    PyObject *example = PyTuple_GetItem(b->examples, (Py_ssize_t)argument), *sizes, *strides;
    require(b, example);
    wick_scalar number;
    if (!PyTuple_Check(example)) {
        out->kind = DECLARED_SCALAR;
        out->scalar_kind = read_number(example, &number) ? number.kind : WICK_INT;
        return;
    }
    int gpu, scalar_type;
    require(b, PyArg_ParseTuple(example, "iiOO", &gpu, &scalar_type, &sizes, &strides));
    if (PyTuple_Size(sizes) > WICK_MAX_RANK)
        arena_raise(b->memory, WICK_LIMIT, "a tensor has at most %d dimensions", WICK_MAX_RANK);
    *out = (declared_type){.kind = DECLARED_TENSOR,
                           .dtype = dtype_from_scalar_type(scalar_type),
                           .rank = (int)PyTuple_Size(sizes),
                           .has_strides = true};
    read_integers(b, sizes, out->rank, out->sizes);
    read_integers(b, strides, out->rank, out->strides);
}

static wick_value add_constant(builder *b, PyObject *constant) {
    wick_scalar number;
    if (constant == Py_None) return wick_graph_none(b->graph);
    if (PyUnicode_Check(constant)) return wick_graph_string(b->graph, text_of(b, constant));
    if (!read_number(constant, &number))
        arena_unwind(b->memory, FAIL_BECAUSE(WICK_UNSUPPORTED, WICK_REASON_INTEGER_OVERFLOW,
                                             "an integer does not fit in 64 bits"));
    return wick_graph_scalar(b->graph, number);
}

static wick_value add_node(builder *b, PyObject *node) {
    const char *kind;
    PyObject *detail, *operands;
    require(b, PyArg_ParseTuple(node, "sOO!", &kind, &detail, &PyTuple_Type, &operands));
    if (strcmp(kind, "input") == 0) return wick_graph_input(b->graph, text_of(b, detail));
    if (strcmp(kind, "constant") == 0) return add_constant(b, detail);

    const Py_ssize_t count = PyTuple_Size(operands);
    wick_value *values = ARENA_NEW(b->memory, wick_value, count);
    for (Py_ssize_t i = 0; i < count; i++) values[i] = value_of(b, PyTuple_GetItem(operands, i));
    if (strcmp(kind, "list") == 0) return wick_graph_list(b->graph, values, count);
    if (strcmp(kind, "aten") == 0)
        return graph_add_aten(b->graph, text_of(b, detail), values, count);
    graph_node made = {.kind = GRAPH_OP, .operand_count = (int)count};
    made.op = op_spelled(text_of(b, detail), &made.in_place);
    require(b, made.op != OP_UNKNOWN && op_signature_of(made.op)->count == count);
    return graph_add_like(b->graph, &made, values);
}

static void build(builder *b, PyObject *nodes, PyObject *results) {
    wick_graph *graph = b->graph;
    b->values = ARENA_NEW(b->memory, wick_value, PyTuple_Size(nodes));
    for (; b->built < PyTuple_Size(nodes); b->built++) {
        const size_t input = graph->input_count;
        b->values[b->built] = add_node(b, PyTuple_GetItem(nodes, b->built));
        arena_check(b->memory, wick_graph_status(graph));
        // This cannot wait for the end: a number's kind may pick the overload of a later call.
        if (b->examples && graph->input_count > input)
            declare(b, input, &graph->inputs[input].declared);
    }
    for (Py_ssize_t i = 0; i < PyTuple_Size(results); i++) {
        wick_graph_result(graph, "result", value_of(b, PyTuple_GetItem(results, i)));
        arena_check(b->memory, wick_graph_status(graph));
        if (b->examples) declare(b, graph->input_count + i, &graph->results[i].declared);
    }
}

void graph_from_python(call *c, PyObject *source, PyObject *examples, wick_graph **out_graph) {
    if (PyBytes_Check(source))
        return arena_check(&c->memory, wick_graph_parse(PyBytes_AsString(source),
                                                        PyBytes_Size(source), out_graph));
    PyObject *nodes, *results;
    call_require(c, PyArg_Parse(source, "(O!O!)", &PyTuple_Type, &nodes, &PyTuple_Type, &results));
    arena_check(&c->memory, wick_graph_create(out_graph));
    build(&(builder){&c->memory, *out_graph, .examples = examples}, nodes, results);
}

static PyObject *constant_of(const graph_node *node) {
    const wick_scalar *number = &node->scalar;
    if (node->kind == GRAPH_STRING) return PyUnicode_FromFormat("%s", node->string);
    if (node->kind != GRAPH_SCALAR) Py_RETURN_NONE;
    switch (number->kind) {
    case WICK_BOOL: return PyBool_FromLong(number->integer);
    case WICK_INT: return PyLong_FromLongLong(number->integer);
    case WICK_FLOAT: return PyFloat_FromDouble(number->real);
    default: return PyComplex_FromDoubles(number->real, number->imaginary);
    }
}

static PyObject *node_to_python(const wick_graph *graph, const graph_node *node) {
    int64_t numbers[GRAPH_MAX_LIST];
    for (int i = 0; i < node->operand_count; i++) numbers[i] = node->operands[i];
    PyObject *operands = tuple_of(numbers, node->operand_count);
    switch (node->kind) {
    case GRAPH_INPUT:
        return Py_BuildValue("ssN", "input", graph->inputs[node->input].name, operands);
    case GRAPH_LIST: return Py_BuildValue("sON", "list", Py_None, operands);
    case GRAPH_OP:
        return Py_BuildValue(
            "sNN", "op",
            PyUnicode_FromFormat("%s%s", ops[node->op].name, node->in_place ? "_" : ""), operands);
    default: return Py_BuildValue("sNN", "constant", constant_of(node), operands);
    }
}

PyObject *nodes_of_graph(call *c, const wick_graph *graph) {
    PyObject *nodes = call_own(c, PyList_New(0));
    for (size_t i = 0; i < graph->node_count; i++)
        call_append(c, nodes, node_to_python(graph, &graph->nodes[i]));
    int64_t results[GRAPH_MAX_RESULTS];
    for (size_t i = 0; i < graph->result_count; i++) results[i] = graph->results[i].value;
    return Py_BuildValue("NN", PyList_AsTuple(nodes), tuple_of(results, (int)graph->result_count));
}
