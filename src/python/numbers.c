// Numbers that live in tensors with no dimensions, as an optimizer's step counts do.
#include "python/call.h"
#include "python/pytorch.h"

typedef struct numbers {
    call call;
    PyObject *list, *values, *result;
    DLDevice device;
    PyObject **tensors;
    size_t count;
} numbers;

// Whether the tensor is a float32 or a float64 with no dimensions, on the device.
static bool read_at(const numbers *job, size_t at, DLTensor *out) {
    if (torch_kind(job->tensors[at]) != TORCH_PLAIN) return false;
    if (!or_clear_error(torch_read(job->tensors[at], out))) return false;
    out->data = out->data ? (char *)out->data + out->byte_offset : NULL;
    return out->ndim == 0 && out->data && out->dtype.code == kDLFloat && out->dtype.bits >= 32 &&
           memcmp(&out->device, &job->device, sizeof job->device) == 0;
}

static void check_all(void *context) {
    numbers *job = context;
    job->tensors = hold_items(&job->call, job->list, &job->count);
    DLTensor read;
    size_t at = 0;
    while (at < job->count && read_at(job, at, &read)) at++;
    job->result = PyBool_FromLong(at == job->count);
}

static void read_all(void *context) {
    numbers *job = context;
    call *c = &job->call;
    job->tensors = hold_items(c, job->list, &job->count);
    double *values = ARENA_NEW(&c->memory, double, job->count + 1);
    bool all_equal = true;
    for (size_t at = 0; at < job->count; at++) {
        DLTensor read;
        if (!read_at(job, at, &read)) {
            job->result = Py_NewRef(Py_None);
            return;
        }
        values[at] = read.dtype.bits == 64 ? *(const double *)read.data : *(const float *)read.data;
        all_equal &= values[at] == values[0];
    }
    PyObject *result = call_own(c, all_equal ? PyFloat_FromDouble(values[0]) : PyList_New(0));
    for (size_t at = 0; at < job->count && !all_equal; at++)
        call_check(c, PyList_Append(result, call_own(c, PyFloat_FromDouble(values[at]))));
    job->result = Py_NewRef(result);
}

static void write_all(void *context) {
    numbers *job = context;
    call *c = &job->call;
    job->tensors = hold_items(c, job->list, &job->count);
    const bool is_listed = PyList_Check(job->values);
    for (size_t at = 0; at < job->count; at++) {
        PyObject *given = is_listed ? PyList_GetItem(job->values, (Py_ssize_t)at) : job->values;
        const double value = given ? PyFloat_AsDouble(given) : -1;
        call_check(c, value == -1 && PyErr_Occurred() ? -1 : 0);
        DLTensor read;
        if (!read_at(job, at, &read))
            arena_raise(&c->memory, WICK_INVALID, "position %zu holds no number", at);
        if (read.dtype.bits == 64)
            *(double *)read.data = value;
        else
            *(float *)read.data = (float)value;
        call_check(c, torch_bump_version(job->tensors[at]));
    }
    job->result = Py_NewRef(Py_None);
}

PyObject *are_numbers_on(PyObject *Py_UNUSED(module), PyObject *arguments) {
    numbers job = {.device.device_type = kDLCUDA};
    if (PyArg_ParseTuple(arguments, "Oi", &job.list, &job.device.device_id))
        call_try(&job.call, check_all, &job);
    return job.result;
}

PyObject *read_numbers(PyObject *Py_UNUSED(module), PyObject *arguments) {
    numbers job = {.device.device_type = kDLCPU};
    if (PyArg_ParseTuple(arguments, "O", &job.list)) call_try(&job.call, read_all, &job);
    return job.result;
}

PyObject *write_numbers(PyObject *Py_UNUSED(module), PyObject *arguments) {
    numbers job = {.device.device_type = kDLCPU};
    if (PyArg_ParseTuple(arguments, "OO", &job.list, &job.values))
        call_try(&job.call, write_all, &job);
    return job.result;
}
