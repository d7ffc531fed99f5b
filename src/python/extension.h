// What the files of the Python extension, wick._core, share. python/wick/_core.pyi documents it.
#pragma once

#include <Python.h>

#include "api/function.h"

// ---- module.c ----

extern PyObject *InvalidArgument, *CannotFuse, *MixedDevices;

// Sets the exception for a status, unless one is set already. Gives NULL.
PyObject *raise_status(wick_status status);
// Gives false, with no exception, for anything but a bool, a float, a complex or an int of 64 bits.
bool read_number(PyObject *object, wick_scalar *out);
PyObject *tuple_of(const int64_t *numbers, int count);
PyObject *call_helper(const char *module, const char *name, PyObject *arguments); // Steals those.

// ---- graphs.c ----

PyObject *operator_signatures(void);
wick_status graph_from_nodes(PyObject *nodes, PyObject *results, wick_graph **out_graph);
PyObject *nodes_of_graph(const wick_graph *graph);

// ---- function.c, layouts.c, optimizer.c, numbers.c ----

extern PyType_Spec function_spec;
PyObject *describe_layouts(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *gather_state(PyObject *module, PyObject *arguments);
PyObject *are_numbers_on(PyObject *module, PyObject *arguments);
PyObject *are_same(PyObject *module, PyObject *arguments);
PyObject *read_numbers(PyObject *module, PyObject *arguments);
PyObject *write_numbers(PyObject *module, PyObject *arguments);
