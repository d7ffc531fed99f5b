// Numbers that live in tensors, as an optimizer's step counts do: a list of tensors with no
// dimensions, or one tensor with one.
#include "python/call.h"
#include "python/pytorch.h"

static const DLDevice cpu = {kDLCPU, 0};

typedef struct numbers {
    PyObject *const *objects;
    DLTensor *tensors;
    size_t tensor_count, count;
    bool is_array;
} numbers;

static bool holds_floats(const DLTensor *tensor, int rank, DLDevice device) {
    return tensor->ndim == rank && tensor->data && tensor->dtype.code == kDLFloat &&
           tensor->dtype.bits >= 32 && same_device(tensor->device, device);
}

// Whether all are float32 or float64, on the device.
static bool find_numbers(call *c, PyObject *given, DLDevice device, numbers *out) {
    out->is_array = torch_kind(given);
    PyObject *list = out->is_array ? call_own(c, PyTuple_Pack(1, given)) : given;
    PyObject *const *objects = out->objects = hold_items(c, list, &out->tensor_count);
    const size_t count = out->tensor_count;
    // Mostly all of them are on the device or none is, and the first says which.
    DLTensor first;
    if (count > 0 && torch_kind(objects[0]) == TORCH_PLAIN &&
        or_clear_error(torch_read_kind(objects[0], &first)) && !same_device(first.device, device))
        return false;
    DLTensor *all = out->tensors = ARENA_UNFILLED(&c->memory, DLTensor, count);
    torch_read_usual(&c->memory, objects, count, all,
                     ARENA_UNFILLED(&c->memory, version_count *, count));
    for (size_t at = 0; at < count; at++) {
        const bool is_read = all[at].data || (torch_kind(objects[at]) == TORCH_PLAIN &&
                                              or_clear_error(torch_read(objects[at], &all[at])));
        if (!is_read || !holds_floats(&all[at], out->is_array, device)) return false;
    }
    out->count = out->is_array ? (size_t)all->shape[0] : count;
    return !out->is_array || all->strides[0] == 1;
}

static const DLTensor *tensor_at(const numbers *all, size_t at) {
    return &all->tensors[all->is_array ? 0 : at];
}

static void *address_at(const numbers *all, size_t at) {
    const DLTensor *tensor = tensor_at(all, at);
    const size_t offset = all->is_array ? at * (tensor->dtype.bits / 8) : 0;
    return (char *)tensor->data + tensor->byte_offset + offset;
}

static double number_at(const numbers *all, size_t at) {
    const void *address = address_at(all, at);
    return tensor_at(all, at)->dtype.bits == 64 ? *(const double *)address
                                                : *(const float *)address;
}

static void set_number(const numbers *all, size_t at, double value) {
    if (tensor_at(all, at)->dtype.bits == 64)
        *(double *)address_at(all, at) = value;
    else
        *(float *)address_at(all, at) = (float)value;
}

PyObject *are_numbers_on(call *c) {
    PyObject *list;
    DLDevice gpu = {kDLCUDA, 0};
    call_parse(c, "Oi", &list, &gpu.device_id);
    return PyBool_FromLong(find_numbers(c, list, gpu, &(numbers){0}));
}

static bool are_all_equal(const numbers *all) {
    if (all->is_array) {
        const size_t size = all->tensors->dtype.bits / 8;
        return memcmp(address_at(all, 0), address_at(all, 1), (all->count - 1) * size) == 0;
    }
    for (size_t at = 1; at < all->count; at++)
        if (number_at(all, at) != number_at(all, 0)) return false;
    return true;
}

PyObject *read_numbers(call *c) {
    PyObject *given;
    call_parse(c, "O", &given);
    call_check(c, torch_connect());
    numbers all;
    if (!find_numbers(c, given, cpu, &all)) Py_RETURN_NONE;
    if (all.count == 0) return PyFloat_FromDouble(0);
    if (are_all_equal(&all)) return PyFloat_FromDouble(number_at(&all, 0));
    PyObject *result = call_own(c, PyList_New((Py_ssize_t)all.count)), *latest = NULL;
    for (size_t at = 0; at < all.count; at++) {
        // A run of equal numbers shares an object, which a call then reads once.
        if (at == 0 || number_at(&all, at) != number_at(&all, at - 1))
            latest = call_own(c, PyFloat_FromDouble(number_at(&all, at)));
        PyList_SetItem(result, (Py_ssize_t)at, Py_NewRef(latest));
    }
    return Py_NewRef(result);
}

static double as_double(call *c, PyObject *number) {
    const double value = number ? PyFloat_AsDouble(number) : -1;
    call_require(c, value != -1 || !PyErr_Occurred());
    return value;
}

PyObject *write_numbers(call *c) {
    PyObject *given, *values;
    call_parse(c, "OO", &given, &values);
    call_check(c, torch_connect());
    numbers all;
    if (!find_numbers(c, given, cpu, &all))
        arena_raise(&c->memory, WICK_INVALID, "a tensor holds no number");
    const bool is_listed = PyList_Check(values);
    const double shared = is_listed ? 0 : as_double(c, values);
    for (size_t at = 0; at < all.count; at++)
        set_number(&all, at,
                   is_listed ? as_double(c, PyList_GetItem(values, (Py_ssize_t)at)) : shared);
    for (size_t at = 0; at < all.tensor_count; at++)
        call_check(c, torch_bump_version(all.objects[at]));
    Py_RETURN_NONE;
}
