// What eager PyTorch would have share memory, or be one tensor, in a call of a graph.
#include "python/call.h"

#include <stdlib.h>

static PyObject *item_at(PyObject *tuple, size_t at) {
    return PyTuple_GetItem(tuple, (Py_ssize_t)at);
}

static size_t index_at(call *c, PyObject *tuple, size_t at, size_t limit) {
    const size_t index = PyLong_AsSize_t(item_at(tuple, at));
    if (index >= limit) arena_raise(&c->memory, WICK_INVALID, "an index is out of range");
    return index;
}

typedef struct declaration {
    call call;
    wick_graph *graph;
    sharing *out;
    PyObject *bases, *origins, *unversioned;
} declaration;

static void declare(void *context) {
    declaration *job = context;
    call *c = &job->call;
    wick_graph *graph = job->graph;
    const size_t base_count = PyTuple_Size(job->bases);
    for (size_t i = 0; i < base_count; i++)
        wick_graph_result(graph, "base", index_at(c, job->bases, i, graph->node_count));
    arena_check(&c->memory, wick_graph_status(graph));
    job->out->base_count = base_count;

    wick_value *origins = calloc(graph->result_count + 1, sizeof *origins);
    bool *is_unversioned = calloc(graph->input_count + 1, sizeof *is_unversioned);
    job->out->origins = origins;
    job->out->is_unversioned = is_unversioned;
    if (!origins || !is_unversioned) arena_raise(&c->memory, WICK_NO_MEMORY, "out of memory");
    if ((size_t)PyTuple_Size(job->origins) != graph->result_count)
        arena_raise(&c->memory, WICK_INVALID, "each result needs an origin");
    for (size_t i = 0; i < graph->result_count; i++)
        origins[i] = index_at(c, job->origins, i, graph->node_count);
    for (size_t i = 0; i < (size_t)PyTuple_Size(job->unversioned); i++)
        is_unversioned[index_at(c, job->unversioned, i, graph->input_count)] = true;
}

bool sharing_declare(sharing *out, wick_graph *graph, PyObject *arguments) {
    declaration job = {.graph = graph, .out = out};
    if (out->origins) {
        PyErr_SetString(PyExc_RuntimeError, "it is declared already");
        return false;
    }
    if (!PyArg_ParseTuple(arguments, "O!O!O!", &PyTuple_Type, &job.bases, &PyTuple_Type,
                          &job.origins, &PyTuple_Type, &job.unversioned))
        return false;
    return call_try(&job.call, declare, &job);
}

void sharing_release(sharing *declared) {
    free(declared->origins);
    free(declared->is_unversioned);
}

// The engine sees only the copies that stand in for lazy tensors, and so none of their overlaps.
void refuse_shared_stand_ins(call *c, PyObject *inputs) {
    for (size_t i = 0; i < c->stand_in_count && graph_updates_inputs(c->graph); i++)
        call_own(c, call_helper("wick._pytorch", "refuse_if_shared",
                                PyTuple_Pack(2, c->stand_ins[i].original, inputs)));
}
