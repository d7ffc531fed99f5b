// Numbers that live in tensors with no dimensions, as an optimizer's step counts do.
#include "python/call.h"
#include "python/pytorch.h"

static const DLDevice cpu = {kDLCPU, 0};

// Whether the tensor is a float32 or a float64 with no dimensions, on the device.
static bool is_number_on(DLDevice device, PyObject *tensor, DLTensor *out) {
    if (torch_kind(tensor) != TORCH_PLAIN || !or_clear_error(torch_read(tensor, out))) return false;
    out->data = out->data ? (char *)out->data + out->byte_offset : NULL;
    return out->ndim == 0 && out->data && out->dtype.code == kDLFloat && out->dtype.bits >= 32 &&
           same_device(out->device, device);
}

PyObject *are_numbers_on(call *c) {
    PyObject *list;
    DLDevice gpu = {kDLCUDA, 0};
    call_parse(c, "Oi", &list, &gpu.device_id);
    size_t count;
    PyObject **tensors = hold_items(c, list, &count);
    DLTensor read;
    for (size_t at = 0; at < count; at++)
        if (!is_number_on(gpu, tensors[at], &read)) Py_RETURN_FALSE;
    Py_RETURN_TRUE;
}

PyObject *read_numbers(call *c) {
    PyObject *list;
    call_parse(c, "O", &list);
    size_t count;
    PyObject **tensors = hold_items(c, list, &count);
    double *values = ARENA_NEW(&c->memory, double, count + 1);
    bool all_equal = true;
    for (size_t at = 0; at < count; at++) {
        DLTensor read;
        if (!is_number_on(cpu, tensors[at], &read)) Py_RETURN_NONE;
        values[at] = read.dtype.bits == 64 ? *(const double *)read.data : *(const float *)read.data;
        all_equal &= values[at] == values[0];
    }
    if (all_equal) return PyFloat_FromDouble(values[0]);
    PyObject *result = call_own(c, PyList_New(0));
    for (size_t at = 0; at < count; at++) call_append(c, result, PyFloat_FromDouble(values[at]));
    return Py_NewRef(result);
}

PyObject *write_numbers(call *c) {
    PyObject *list, *values;
    call_parse(c, "OO", &list, &values);
    size_t count;
    PyObject **tensors = hold_items(c, list, &count);
    const bool is_listed = PyList_Check(values);
    for (size_t at = 0; at < count; at++) {
        PyObject *given = is_listed ? PyList_GetItem(values, (Py_ssize_t)at) : values;
        const double value = given ? PyFloat_AsDouble(given) : -1;
        call_require(c, value != -1 || !PyErr_Occurred());
        DLTensor read;
        if (!is_number_on(cpu, tensors[at], &read))
            arena_raise(&c->memory, WICK_INVALID, "position %zu holds no number", at);
        if (read.dtype.bits == 64)
            *(double *)read.data = value;
        else
            *(float *)read.data = (float)value;
        call_check(c, torch_bump_version(tensors[at]));
    }
    Py_RETURN_NONE;
}
