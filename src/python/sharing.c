// What eager PyTorch would have share memory, or be one tensor, in a call of a graph.
#include "python/call.h"

#include <stdlib.h>

size_t index_at(call *c, PyObject *tuple, size_t at, size_t limit) {
    const size_t index = PyLong_AsSize_t(PyTuple_GetItem(tuple, (Py_ssize_t)at));
    if (index >= limit) arena_raise(&c->memory, WICK_INVALID, "an index is out of range");
    return index;
}

PyObject *sharing_declare(call *c, wick_graph *graph, sharing *out) {
    if (out->origins) return PyErr_Format(PyExc_RuntimeError, "it is declared already");
    PyObject *bases, *origins, *unversioned;
    call_parse(c, "O!O!O!", &PyTuple_Type, &bases, &PyTuple_Type, &origins, &PyTuple_Type,
               &unversioned);
    const size_t base_count = PyTuple_Size(bases);
    for (size_t i = 0; i < base_count; i++)
        wick_graph_result(graph, "base", index_at(c, bases, i, graph->node_count));
    arena_check(&c->memory, wick_graph_status(graph));
    out->base_count = base_count;

    out->origins = calloc(graph->result_count + 1, sizeof *out->origins);
    out->is_unversioned = calloc(graph->input_count + 1, sizeof *out->is_unversioned);
    if (!out->origins || !out->is_unversioned) arena_unwind(&c->memory, FAIL_NO_MEMORY());
    if ((size_t)PyTuple_Size(origins) != graph->result_count)
        arena_raise(&c->memory, WICK_INVALID, "each result needs an origin");
    for (size_t i = 0; i < graph->result_count; i++)
        out->origins[i] = index_at(c, origins, i, graph->node_count);
    for (size_t i = 0; i < (size_t)PyTuple_Size(unversioned); i++)
        out->is_unversioned[index_at(c, unversioned, i, graph->input_count)] = true;
    Py_RETURN_NONE;
}

void sharing_release(sharing *declared) {
    free(declared->donors);
    free(declared->origins);
    free(declared->is_unversioned);
}

// The engine sees only the copies that stand in for lazy tensors, and so none of their overlaps.
void refuse_shared_stand_ins(call *c, PyObject *inputs) {
    for (size_t i = 0; i < c->stand_in_count && graph_updates_inputs(c->graph); i++)
        call_own(c, ask_python("wick._pytorch", "refuse_if_shared", "(OO)",
                               c->stand_ins[i].original, inputs));
}
