// What wick/_gradients needs to know of a call whose results autograd must track.
#include "compiler/fuse/inference.h"
#include "python/call.h"
#include "python/pytorch.h"

static bool requires_gradient(call *c, size_t index, size_t position) {
    PyObject *object = c->objects[index][position];
    return torch_kind(object) && call_check(c, torch_requires_grad(object));
}

bool needs_gradients(call *c, PyObject *tracked) {
    const size_t count = PyTuple_Size(tracked);
    if (count == 0 || !call_check(c, torch_grad_is_enabled())) return false;
    for (size_t i = 0; i < count; i++) {
        const size_t index = index_at(c, tracked, i, c->graph->input_count);
        const wick_arg *arg = &c->args[index];
        for (size_t position = 0; has_tensors(arg->kind) && position < arg->count; position++)
            if (requires_gradient(c, index, position)) return true;
    }
    return false;
}

// ---- The key ----

enum { WORDS_OF_AN_ARGUMENT = 2, WORDS_OF_A_NUMBER = 2, WORDS_OF_A_TENSOR = 2 };

static size_t most_words(const call *c) {
    size_t most = 0;
    for (const wick_arg *arg = c->args; arg < c->args + c->graph->input_count; arg++) {
        most += WORDS_OF_AN_ARGUMENT;
        for (size_t i = 0; i < arg->count; i++)
            most += has_tensors(arg->kind) ? WORDS_OF_A_TENSOR + 2 * (size_t)arg->tensors[i].ndim
                                           : WORDS_OF_A_NUMBER;
    }
    return most;
}

static int64_t *put_tensor(call *c, size_t index, size_t position, int64_t *next) {
    const DLTensor *tensor = &c->args[index].tensors[position];
    const bool is_torch = torch_kind(c->objects[index][position]);
    *next++ = (int64_t)tensor->ndim << 40 | (int64_t)tensor->device.device_id << 24 |
              tensor->device.device_type << 16 | tensor->dtype.code << 8 | tensor->dtype.bits;
    *next++ = is_torch + requires_gradient(c, index, position);
    for (int d = 0; d < tensor->ndim; d++) {
        *next++ = tensor->shape[d];
        *next++ = tensor->strides[d];
    }
    return next;
}

static int64_t *put_number(const wick_scalar *number, bool is_pinned, int64_t *next) {
    *next++ = number->kind;
    *next++ = is_pinned ? scalar_part(number, 0).integer : 0;
    return next;
}

PyObject *key_of_call(call *c, const binding *outline) {
    int64_t *words = ARENA_NEW(&c->memory, int64_t, most_words(c)), *next = words;
    for (size_t index = 0; index < c->graph->input_count; index++) {
        const wick_arg *arg = &c->args[index];
        *next++ = arg->kind;
        *next++ = (int64_t)arg->count;
        for (size_t position = 0; position < arg->count; position++) {
            if (has_tensors(arg->kind)) {
                next = put_tensor(c, index, position, next);
                continue;
            }
            const wick_scalar *number = is_list(arg->kind) ? &arg->scalars[position] : &arg->scalar;
            next = put_number(number, outline->table.pinned[index], next);
        }
    }
    return PyBytes_FromStringAndSize((const char *)words,
                                     (next - words) * (Py_ssize_t)sizeof *words);
}

// ---- The values of the nodes ----

static PyObject *number_to_python(const inferred *node) {
    if (!node->has_number) Py_RETURN_NONE;
    if (node->number.kind == WICK_FLOAT) return PyFloat_FromDouble(node->number.real);
    if (node->number.kind == WICK_BOOL) return PyBool_FromLong(node->number.integer);
    return PyLong_FromLongLong(node->number.integer);
}

static PyObject *node_to_python(const inferred *node) {
    static const char *const kinds[] = {"other", "number", "tensor", "list"};
    const bool has_dtype = node->kind == INFERRED_NUMBER || node->kind == INFERRED_TENSOR;
    return Py_BuildValue("ssNiON", kinds[node->kind], has_dtype ? dtypes[node->dtype].name : "",
                         tuple_of(node->shape.size, node->shape.rank), node->owner,
                         node->is_rounded ? Py_True : Py_False, number_to_python(node));
}

static PyObject *layout_to_python(const wick_layout *layout) {
    return Py_BuildValue("iNNLO", layout->view_of, tuple_of(layout->shape, layout->ndim),
                         tuple_of(layout->strides, layout->ndim), (long long)layout->offset,
                         layout->per_position ? Py_True : Py_False);
}

static PyObject *position_to_python(call *c, const binding *outline, size_t position) {
    const plan *made = outline->plans[position];
    const signature given = callee_signature(outline->callee, &outline->table, position);
    const inferred *all = infer_nodes(&c->memory, &given, made->pinned);
    PyObject *nodes = call_own(c, PyList_New(0)), *results = call_own(c, PyList_New(0));
    for (size_t i = 0; i < c->graph->node_count; i++)
        call_append(c, nodes, node_to_python(&all[i]));
    for (size_t i = 0; i < c->graph->result_count; i++)
        call_append(c, results, layout_to_python(&made->results[i]));
    return call_own(c, PyTuple_Pack(2, nodes, results));
}

PyObject *values_of_call(call *c, const binding *outline) {
    PyObject *all = call_own(c, PyList_New(0));
    PyObject **by_plan = ARENA_NEW(&c->memory, PyObject *, outline->distinct_count);
    for (size_t position = 0; position < outline->table.positions; position++) {
        size_t distinct = 0;
        while (outline->distinct_plans[distinct] != outline->plans[position]) distinct++;
        if (!by_plan[distinct]) by_plan[distinct] = position_to_python(c, outline, position);
        call_check(c, PyList_Append(all, by_plan[distinct]));
    }
    return Py_NewRef(all);
}
