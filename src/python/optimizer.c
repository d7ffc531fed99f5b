// An optimizer's loops over its parameters. They remember nothing between steps, so nothing that a
// program does to its parameters or state can leave them stale, or keep freed memory alive.
#include "python/call.h"
#include "python/pytorch.h"
#include "runtime/device/arguments.h"
#include "support/base/numbers.h"

#include <stdlib.h>

typedef struct gathering {
    // The parameters that have gradients, their gradients, and each one's dict of state or NULL.
    PyObject **parameters, **grads, **states;
    size_t count;
    bool is_plain;
} gathering;

// Whether it is a real, plain tensor on the same device as the earlier parameters.
static bool is_plain_on(PyObject *parameter, DLDevice *device) {
    DLTensor read;
    if (torch_kind(parameter) != TORCH_PLAIN) return false;
    if (!or_clear_error(torch_read_kind(parameter, &read))) return false;
    if (!device->device_type) *device = read.device;
    return read.dtype.code != kDLComplex && same_device(*device, read.device);
}

static void find_gradients(call *c, PyObject *given, gathering *job) {
    size_t count;
    PyObject **all = hold_items(c, given, &count),
             *name = call_own(c, PyUnicode_InternFromString("grad"));
    job->parameters = ARENA_NEW(&c->memory, PyObject *, count);
    job->grads = call_hold(c, count);
    DLDevice device = {0};
    for (size_t i = 0; i < count; i++) {
        torch_look_ahead(all, count, i, 1, PART_AUTOGRAD);
        PyObject **grad = &job->grads[job->count];
        *grad = PyObject_GetAttr(all[i], name);
        call_require(c, *grad);
        if (*grad == Py_None) {
            Py_CLEAR(*grad);
            continue;
        }
        job->parameters[job->count++] = all[i];
        job->is_plain = job->is_plain && is_plain_on(all[i], &device);
    }
}

// A tensor's __hash__ is written in Python, so it is quicker to go through the whole dict and find
// each key among the parameters, unless they are a small share of it.
static void find_states(call *c, PyObject *by_parameter, gathering *job) {
    enum { COST_OF_HASHING = 16 };
    job->states = call_hold(c, job->count);
    const size_t mask = power_of_two_above(2 * (int64_t)job->count + 1) - 1;
    uint32_t *numbers = ARENA_NEW(&c->memory, uint32_t, mask + 1); // A position plus 1, or 0.
    for (size_t i = 0; i < job->count; i++) {
        size_t slot = hash_word(0, (uintptr_t)job->parameters[i]) & mask;
        while (numbers[slot]) slot = (slot + 1) & mask;
        numbers[slot] = i + 1;
    }
    if ((size_t)PyDict_Size(by_parameter) > COST_OF_HASHING * job->count) {
        for (size_t i = 0; i < job->count; i++)
            job->states[i] = Py_XNewRef(PyDict_GetItem(by_parameter, job->parameters[i]));
        return;
    }
    PyObject *key, *state;
    for (Py_ssize_t at = 0; PyDict_Next(by_parameter, &at, &key, &state);)
        for (size_t slot = hash_word(0, (uintptr_t)key) & mask; numbers[slot];
             slot = (slot + 1) & mask)
            if (job->parameters[numbers[slot] - 1] == key)
                job->states[numbers[slot] - 1] = Py_NewRef(state);
}

// The names mostly come in the dict's own order, as the very same strings.
static bool take_state(PyObject *state, PyObject *const *names, size_t count, PyObject **out) {
    if (!state || !PyDict_Check(state)) return count == 0;
    Py_ssize_t at = 0;
    for (size_t i = 0; i < count; i++) {
        PyObject *key;
        if (!PyDict_Next(state, &at, &key, &out[i]) || key != names[i])
            out[i] = PyDict_GetItem(state, names[i]);
        if (!out[i] || !torch_kind(out[i])) return false;
    }
    return true;
}

PyObject *gather_state(call *c) {
    PyObject *given, *state, *name_tuple;
    call_parse(c, "OO!O!", &given, &PyDict_Type, &state, &PyTuple_Type, &name_tuple);
    call_check(c, torch_connect());
    gathering found = {.is_plain = true};
    find_gradients(c, given, &found);
    size_t name_count;
    PyObject **names = hold_items(c, name_tuple, &name_count);
    if (name_count > 0) find_states(c, state, &found);
    const size_t width = 2 + name_count;
    PyObject **columns = ARENA_NEW(&c->memory, PyObject *, 2 * width), **row = columns + width;
    for (size_t j = 0; j < width; j++)
        columns[j] = call_own(c, PyTuple_New((Py_ssize_t)found.count));
    for (size_t i = 0; i < found.count; i++) {
        row[0] = found.parameters[i];
        row[1] = found.grads[i];
        if (name_count > 0 && !take_state(found.states[i], names, name_count, row + 2))
            Py_RETURN_NONE;
        for (size_t j = 0; j < width; j++)
            PyTuple_SetItem(columns[j], (Py_ssize_t)i, Py_NewRef(row[j]));
    }
    PyObject *all = call_own(c, PyList_New(0));
    for (size_t j = 0; j < width; j++) call_check(c, PyList_Append(all, columns[j]));
    return Py_BuildValue("ON", all, PyBool_FromLong(found.is_plain));
}

PyObject *are_same(call *c) {
    PyObject *first, *second;
    call_parse(c, "O!O!", &PyTuple_Type, &first, &PyTuple_Type, &second);
    const Py_ssize_t count = PyTuple_Size(first);
    bool same = count == PyTuple_Size(second);
    for (Py_ssize_t i = 0; same && i < count; i++)
        same = PyTuple_GetItem(first, i) == PyTuple_GetItem(second, i);
    return PyBool_FromLong(same);
}

// ---- Tensors that share memory ----

typedef struct address_range {
    uintptr_t start, end;
    Py_ssize_t index;
} address_range;

// False for what has no memory that wick can read.
static bool measure(PyObject *object, address_range *out) {
    DLTensor read;
    extent found;
    if (!torch_kind(object)) return false;
    if (!or_clear_error(torch_read(object, &read))) return false;
    if (!read.data || (read.ndim > 0 && !read.strides)) return false;
    if (dtype_from_dlpack(read.dtype) == DTYPE_UNKNOWN) return false;
    if (tensor_measure(&read, &found) != WICK_OK) return false;
    out->start = (uintptr_t)found.data + found.low;
    out->end = (uintptr_t)found.data + found.high;
    return out->start < out->end;
}

static int compare_starts(const void *a, const void *b) {
    const uintptr_t left = ((const address_range *)a)->start,
                    right = ((const address_range *)b)->start;
    return (left > right) - (left < right);
}

PyObject *find_overlaps(call *c) {
    PyObject *given;
    Py_ssize_t written_count;
    call_parse(c, "On", &given, &written_count);
    call_check(c, torch_connect());
    size_t given_count, count = 0;
    PyObject **tensors = hold_items(c, given, &given_count);
    address_range *all = ARENA_NEW(&c->memory, address_range, given_count + 1);
    for (size_t i = 0; i < given_count; i++) {
        torch_look_ahead(tensors, given_count, i, 1, PART_STORAGE);
        if (measure(tensors[i], &all[count])) all[count++].index = (Py_ssize_t)i;
    }
    qsort(all, count, sizeof *all, compare_starts);
    PyObject *pairs = call_own(c, PyList_New(0));
    for (const address_range *a = all; a < all + count; a++)
        for (const address_range *b = a + 1; b < all + count && b->start < a->end; b++)
            if (a->index < written_count || b->index < written_count)
                call_append(c, pairs, Py_BuildValue("nn", a->index, b->index));
    return Py_NewRef(pairs);
}
