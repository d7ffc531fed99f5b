// The dtypes, devices and shapes of tensors as bytes, for a trace's guards to compare.
#include "python/call.h"

typedef struct description {
    call call;
    PyObject *const *tensors;
    size_t count;
    bool has_sizes;
} description;

static PyObject *describe(call *c) {
    const description *job = (description *)c;
    read_inputs(c, job->tensors, job->count, job->count);
    // A word for each argument, then for each of its tensors a word and the sizes.
    size_t most = job->count;
    for (const wick_arg *arg = c->args; arg < c->args + job->count; arg++)
        for (size_t i = 0; has_tensors(arg->kind) && i < arg->count; i++)
            most += 1 + arg->tensors[i].ndim;
    int64_t *words = ARENA_NEW(&c->memory, int64_t, most), *next = words;
    for (const wick_arg *arg = c->args; arg < c->args + job->count; arg++) {
        *next++ = has_tensors(arg->kind) ? (int64_t)arg->count : -1 - (int64_t)arg->scalar.kind;
        for (size_t i = 0; has_tensors(arg->kind) && i < arg->count; i++) {
            const DLTensor *each = &arg->tensors[i];
            *next++ = (int64_t)each->ndim << 40 | (int64_t)each->device.device_id << 24 |
                      each->device.device_type << 16 | each->dtype.code << 8 | each->dtype.bits;
            for (int d = 0; job->has_sizes && d < each->ndim; d++) *next++ = each->shape[d];
        }
    }
    return PyBytes_FromStringAndSize((const char *)words,
                                     (next - words) * (Py_ssize_t)sizeof *words);
}

PyObject *describe_layouts(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                           Py_ssize_t count) {
    if (count < 1) return PyErr_Format(PyExc_TypeError, "expected a flag, then tensors");
    description job = {
        .tensors = arguments + 1, .count = count - 1, .has_sizes = arguments[0] == Py_True};
    return call_run(&job.call, describe);
}
