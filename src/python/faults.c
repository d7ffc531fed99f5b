// A graph's call reports a GPU's earlier fault at its first kernel, or not at all.
#include "python/extension.h"

#include "runtime/device/faults.h"

PyObject *run_whole(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected a function and its inputs");
    fault_begin_whole();
    PyObject *result = PyObject_CallFunctionObjArgs(arguments[0], arguments[1], NULL);
    fault_end_whole();
    return result;
}

PyObject *report_again(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    fault_report_again();
    Py_RETURN_NONE;
}
