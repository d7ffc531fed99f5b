// What a call gives back to Python, and what it must say about the tensors that it wrote.
#include "python/pytorch.h"
#include "python/remote.h"

// A call with no tensors at all gives PyTorch's, if the program uses it.
static bool gives_arrays(call *c) {
    return !c->has_torch && (c->arrays || !call_check(c, torch_connect()));
}

// `allocator` is PyTorch's, or NULL for arrays and for a worker's tensors.
static void allocate_result(call *c, const binding *outline, size_t result, PyObject *allocator) {
    const size_t index = c->graph->input_count + result, length = outline_length(outline, result);
    DLTensor *tensors = ARENA_NEW(&c->memory, DLTensor, length);
    PyObject **objects = c->objects[index] = call_hold(c, length), *shape = NULL, *strides = NULL;
    c->args[index] =
        outline_is_list(outline, result) ? wick_tensors(tensors, length) : wick_tensor(tensors);
    dtype type = DTYPE_UNKNOWN;
    wick_layout layout;
    for (size_t position = 0; position < length; position++) {
        if (position == 0 || outline->plans[position] != outline->plans[position - 1]) {
            layout = outline_copy(outline, result, position);
            shape = call_own(c, tuple_of(layout.shape, layout.ndim));
            strides = call_own(c, tuple_of(layout.strides, layout.ndim));
            type = dtype_from_dlpack(layout.dtype);
        }
        objects[position] =
            c->remote    ? remote_allocate_like(c->remote, &layout)
            : !allocator ? call_helper("wick._numpy", "allocate",
                                       Py_BuildValue("OOs", shape, strides, dtypes[type].name))
                         : torch_allocate(allocator, type, shape, strides);
        call_check(c, objects[position] ? 0 : -1);
        read_tensor(c, index, position, &tensors[position]);
    }
}

void allocate_results(call *c, const binding *outline) {
    PyObject *allocator =
        c->remote || gives_arrays(c) ? NULL : call_own(c, torch_allocator(c->device));
    for (size_t result = 0; result < c->graph->result_count; result++)
        if (!outline_is_view(outline, result)) allocate_result(c, outline, result, allocator);
}

static PyObject *original_of(const call *c, size_t index, size_t position) {
    for (const stand_in *each = c->stand_ins; each < c->stand_ins + c->stand_in_count; each++)
        if (each->index == index && each->position == position) return each->original;
    return c->objects[index][position];
}

static bool is_whole_of(const wick_layout *view, const DLTensor *base) {
    bool same = view->offset == 0 && view->ndim == base->ndim;
    for (int d = 0; same && d < view->ndim; d++)
        same = view->shape[d] == base->shape[d] && view->strides[d] == base->strides[d];
    return same;
}

static PyObject *view_at(call *c, const plan *made, size_t result, size_t position) {
    const wick_layout *layout = &made->results[result];
    const size_t owner = layout->view_of, at = is_list(&c->args[owner]) ? position : 0;
    PyObject *base = c->objects[owner][at];
    // An update gives its own tensor back. Any other result, such as detach's, is a new object.
    const bool is_ours = owner >= c->graph->input_count || made->written[owner];
    if (is_ours && is_whole_of(layout, &c->args[owner].tensors[at]))
        return Py_NewRef(original_of(c, owner, at));
    if (is_remote(base)) return remote_view((remote_object *)base, layout);
    return call_helper(torch_kind(base) ? "wick._pytorch" : "wick._numpy", "view",
                       Py_BuildValue("ONNL", base, tuple_of(layout->shape, layout->ndim),
                                     tuple_of(layout->strides, layout->ndim),
                                     (long long)layout->offset));
}

static PyObject *result_at(call *c, const binding *outline, size_t result, size_t position) {
    PyObject **allocated = c->objects[c->graph->input_count + result];
    PyObject *made = allocated ? Py_NewRef(allocated[position])
                               : view_at(c, outline->plans[position], result, position);
    call_check(c, made ? 0 : -1);
    return made;
}

PyObject *collect_results(call *c, const binding *outline) {
    PyObject *all = call_own(c, PyTuple_New((Py_ssize_t)c->graph->result_count));
    for (size_t result = 0; result < c->graph->result_count; result++) {
        if (!outline_is_list(outline, result)) {
            PyTuple_SetItem(all, (Py_ssize_t)result, result_at(c, outline, result, 0));
            continue;
        }
        PyObject *list = call_own(c, PyList_New((Py_ssize_t)outline->table.positions));
        for (size_t position = 0; position < outline->table.positions; position++)
            PyList_SetItem(list, (Py_ssize_t)position, result_at(c, outline, result, position));
        PyTuple_SetItem(all, (Py_ssize_t)result, Py_NewRef(list));
    }
    return Py_NewRef(all);
}

static bool is_written(const binding *bound, size_t index, size_t position) {
    return bound->plans[position] && bound->plans[position]->written[index];
}

void refuse_read_only(call *c, const binding *bound) {
    for (const held_array *array = c->arrays; array; array = array->next)
        if (array->view.readonly && is_written(bound, array->index, array->position))
            call_refuse(c, InvalidArgument, array->index, array->position,
                        "is written, but is read-only");
}

void note_writes(call *c, const binding *bound) {
    // Backwards, since the tensors that were read last are the ones still in the cache.
    for (size_t index = c->has_torch ? c->graph->input_count : 0; index-- > 0;) {
        for (size_t position = has_tensors(&c->args[index]) ? c->args[index].count : 0;
             position-- > 0;) {
            PyObject *object = c->objects[index][position];
            if (!is_written(bound, index, position) || !torch_kind(object)) continue;
            torch_look_ahead(c->objects[index], c->args[index].count, position, -1, PART_VERSION);
            call_check(c, torch_bump_version(object) - 1);
        }
    }
    for (const stand_in *each = c->stand_ins; each < c->stand_ins + c->stand_in_count; each++)
        if (is_written(bound, each->index, each->position))
            call_own(c, call_helper("wick._pytorch", "write_back",
                                    PyTuple_Pack(2, each->original,
                                                 c->objects[each->index][each->position])));
}
