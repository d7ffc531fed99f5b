// What a call gives back to Python, and what it must say about the tensors that it wrote.
#include "python/pytorch.h"
#include "python/remote.h"

// A call with no tensors at all gives PyTorch's, if the program uses it.
static bool gives_arrays(call *c) {
    return !c->has_torch && (c->arrays || !call_check(c, torch_connect()));
}

// The input whose memory the result is to take, or NULL. A size may have changed since the choice.
static PyObject *donor_of(const call *c, size_t result, wick_layout *layout) {
    const int input = c->takes_donors && c->sharing->donors ? c->sharing->donors[result] : -1;
    if (input < 0 || c->args[input].kind != WICK_ARG_TENSOR || !torch_kind(c->objects[input][0]))
        return NULL;
    const DLTensor wanted = {
        NULL, c->device, layout->ndim, layout->dtype, layout->shape, layout->strides, 0};
    return can_hold(c->args[input].tensors, &wanted) ? c->objects[input][0] : NULL;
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
        PyObject *donor = donor_of(c, result, &layout);
        objects[position] =
            donor       ? torch_reinterpret(donor, shape, strides)
            : c->remote ? remote_allocate_like(c->remote, &layout)
            : !allocator
                ? ask_python("wick._numpy", "allocate", "(OOs)", shape, strides, dtypes[type].name)
                : PyObject_CallFunctionObjArgs(allocator, shape, strides, torch_dtype(type), NULL);
        call_require(c, objects[position]);
        read_tensor(c, index, position, &tensors[position]);
    }
}

static size_t returned_count(const call *c) {
    return c->graph->result_count - c->sharing->base_count;
}

static bool is_viewed(const call *c, const binding *outline, size_t base) {
    for (size_t i = 0; i < outline->distinct_count; i++) {
        const plan *made = outline->distinct_plans[i];
        for (size_t result = 0; made && result < returned_count(c); result++)
            if (made->results[result].view_of == (int)(c->graph->input_count + base)) return true;
    }
    return false;
}

// In PyTorch an update, or a cast with nothing to do, returns its operand itself, while a view is a
// new object. Gives the input that this result may be in that way, or -1.
static int input_behind(const call *c, size_t result) {
    const graph_node *origin =
        c->sharing->origins ? &c->graph->nodes[c->sharing->origins[result]] : NULL;
    return origin && origin->kind == GRAPH_INPUT ? origin->input : -1;
}

// It would share memory with the copy that stands in for the tensor.
static void refuse_views_of_stand_ins(call *c, const binding *outline) {
    for (const stand_in *each = c->stand_ins; each < c->stand_ins + c->stand_in_count; each++) {
        const plan *made = outline->plans[each->position];
        for (size_t result = 0; made && result < returned_count(c); result++)
            if (made->results[result].view_of == (int)each->index && input_behind(c, result) < 0)
                call_refuse(c, CannotFuse, each->index, each->position,
                            "is a lazy conjugate or negative, and a view of it is returned");
    }
}

void allocate_results(call *c, const binding *outline) {
    refuse_views_of_stand_ins(c, outline);
    PyObject *allocator =
        c->remote || gives_arrays(c) ? NULL : call_own(c, torch_allocator(c->device));
    for (size_t result = 0; result < c->graph->result_count; result++) {
        const bool is_needed = result < returned_count(c) || is_viewed(c, outline, result);
        if (is_needed && !outline_is_view(outline, result))
            allocate_result(c, outline, result, allocator);
    }
}

static PyObject *original_of(const call *c, size_t index, size_t position) {
    for (const stand_in *each = c->stand_ins; each < c->stand_ins + c->stand_in_count; each++)
        if (each->index == index && each->position == position) return each->original;
    return c->objects[index][position];
}

static bool has_layout_of(const wick_layout *view, const DLTensor *base) {
    bool same = view->ndim == base->ndim;
    for (int d = 0; same && d < view->ndim; d++)
        same = view->shape[d] == base->shape[d] && view->strides[d] == base->strides[d];
    return same;
}

static size_t position_in(const call *c, size_t index, size_t position) {
    return is_list(c->args[index].kind) ? position : 0;
}

static bool are_same_view(const wick_layout *a, const wick_layout *b) {
    const DLTensor other = {
        .ndim = b->ndim, .shape = (int64_t *)b->shape, .strides = (int64_t *)b->strides};
    return a->view_of == b->view_of && a->offset == b->offset && has_layout_of(a, &other);
}

// The tensor that a result is, though the plan calls it a view. NULL if it is a new object.
static PyObject *same_object(call *c, const plan *made, PyObject *earlier, size_t result,
                             size_t position) {
    const wick_layout *layout = &made->results[result];
    const wick_value *origins = c->sharing->origins;
    const size_t inputs = c->graph->input_count, owner = layout->view_of;
    const size_t at = position_in(c, owner, position);
    const bool is_whole = layout->offset == 0 && has_layout_of(layout, &c->args[owner].tensors[at]);
    const int input = input_behind(c, result);
    if (is_whole && owner < inputs && input >= 0) return original_of(c, input, at);
    if (!origins) return NULL;
    if (is_whole && owner >= inputs && origins[owner - inputs] == origins[result])
        return c->objects[owner][at];
    for (size_t other = 0; other < result; other++) {
        if (origins[other] != origins[result] || !are_same_view(layout, &made->results[other]))
            continue;
        PyObject *found = PyTuple_GetItem(earlier, (Py_ssize_t)other);
        return PyList_Check(found) ? PyList_GetItem(found, (Py_ssize_t)position) : found;
    }
    return NULL;
}

static PyObject *view_at(call *c, const plan *made, PyObject *earlier, size_t result,
                         size_t position) {
    PyObject *same = same_object(c, made, earlier, result, position);
    if (same) return Py_NewRef(same);
    const wick_layout *layout = &made->results[result];
    PyObject *base = c->objects[layout->view_of][position_in(c, layout->view_of, position)];
    if (is_remote(base)) return remote_view((remote_object *)base, layout);
    return ask_python(torch_kind(base) ? "wick._pytorch" : "wick._numpy", "view", "(ONNL)", base,
                      tuple_of(layout->shape, layout->ndim),
                      tuple_of(layout->strides, layout->ndim), (long long)layout->offset);
}

// `earlier` holds the results before this one.
static PyObject *result_at(call *c, const binding *outline, PyObject *earlier, size_t result,
                           size_t position) {
    const plan *planned = outline->plans[position];
    PyObject *made = planned->results[result].view_of < 0
                         ? Py_NewRef(c->objects[c->graph->input_count + result][position])
                         : view_at(c, planned, earlier, result, position);
    call_require(c, made);
    return made;
}

PyObject *collect_results(call *c, const binding *outline) {
    PyObject *all = call_own(c, PyTuple_New((Py_ssize_t)returned_count(c)));
    for (size_t result = 0; result < returned_count(c); result++) {
        if (!outline_is_list(outline, result)) {
            PyTuple_SetItem(all, (Py_ssize_t)result, result_at(c, outline, all, result, 0));
            continue;
        }
        PyObject *list = call_own(c, PyList_New((Py_ssize_t)outline->table.positions));
        for (size_t position = 0; position < outline->table.positions; position++)
            PyList_SetItem(list, (Py_ssize_t)position,
                           result_at(c, outline, all, result, position));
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
            call_refuse_because(c, InvalidArgument, WICK_REASON_READ_ONLY, array->index,
                                array->position, "is written, but is read-only");
}

// PyTorch too raises only once it has made the update.
static void refuse_inference_updates(call *c) {
    if (c->is_unseen || call_check(c, torch_is_inferring())) return;
    PyErr_SetString(PyExc_RuntimeError,
                    "an inference tensor was updated in place outside inference mode");
    arena_unwind(&c->memory, WICK_INVALID);
}

// Gives whether each tensor that was written has a version.
static bool bump_versions(call *c, const binding *bound, size_t index) {
    enum { COUNTS_AHEAD = 16 };
    version_count *const *counts = c->versions[index];
    const size_t length = c->args[index].count;
    bool all_have = true;
    const bool is_uniform = bound->distinct_count == 1;
    if (is_uniform && length > 0 && !is_written(bound, index, 0)) return true;
    for (size_t position = 0; position < length; position++) {
        if (!is_uniform && !is_written(bound, index, position)) continue;
        if (position + COUNTS_AHEAD < length)
            __builtin_prefetch(counts[position + COUNTS_AHEAD], 1);
        if (counts[position])
            atomic_fetch_add_explicit(counts[position], 1, memory_order_relaxed);
        else if (torch_kind(c->objects[index][position]))
            all_have &= call_check(c, torch_bump_version(c->objects[index][position]));
    }
    return all_have;
}

void note_writes(call *c, const binding *bound) {
    bool has_inference = false;
    for (size_t index = 0; c->has_torch && index < c->graph->input_count; index++) {
        if (c->sharing->is_unversioned && c->sharing->is_unversioned[index]) continue;
        if (has_tensors(c->args[index].kind)) has_inference |= !bump_versions(c, bound, index);
    }
    for (const stand_in *each = c->stand_ins; each < c->stand_ins + c->stand_in_count; each++)
        if (is_written(bound, each->index, each->position))
            call_own(c, ask_python("wick._pytorch", "write_back", "(OO)", each->original,
                                   c->objects[each->index][each->position]));
    if (has_inference) refuse_inference_updates(c);
}
