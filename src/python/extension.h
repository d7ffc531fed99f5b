// What the files of the Python extension, wick._core, share. python/wick/_core.pyi documents it.
#pragma once

#include <Python.h>

#include "runtime/api/function.h"

static inline wick_status with_lock_again(PyThreadState *thread, wick_status status) {
    PyEval_RestoreThread(thread);
    return status;
}

// The status of `call`, during which other threads run.
#define WITHOUT_LOCK(call)                                                                         \
    ({                                                                                             \
        PyThreadState *const thread_ = PyEval_SaveThread();                                        \
        with_lock_again(thread_, call);                                                            \
    })

#define RUN_WITHOUT_LOCK(statement) WITHOUT_LOCK((statement, WICK_OK))

// ---- errors.c ----

extern PyObject *InvalidArgument, *OutOfRange, *CannotFuse, *MixedDevices;

// Sets the exception for a status, unless one is set already. Gives NULL.
PyObject *raise_status(wick_status status);
// Raises this thread's latest failure, as a wick._errors.Message.
PyObject *raise_failure_as(PyObject *type);
PyObject *none_or_raise(wick_status status);

// ---- module.c ----

PyObject *string_of(const char *bytes); // What is not UTF-8 is replaced.
// The end of a destructor.
void free_object(PyObject *object);
// Gives false, with no exception, for anything but a bool, a float, a complex or an int of 64 bits.
bool read_number(PyObject *object, wick_scalar *out);
PyObject *tuple_of(const int64_t *numbers, int count);
PyObject *call_helper(const char *module, const char *name, PyObject *arguments); // Steals those.

// ---- tables.c ----

bool add_tables(PyObject *module);

// ---- graphs.c ----

// `source` and `examples` are as for _core.Function. `examples` may be NULL.
wick_status graph_from_python(PyObject *source, PyObject *examples, wick_graph **out_graph);
PyObject *nodes_of_graph(const wick_graph *graph);

// ---- function.c, layouts.c, optimizer.c, numbers.c, profile.c ----

extern PyType_Spec function_spec, profile_spec;
PyObject *describe_layouts(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *gather_state(PyObject *module, PyObject *arguments);
PyObject *are_same(PyObject *module, PyObject *arguments);
PyObject *find_overlaps(PyObject *module, PyObject *arguments);
PyObject *are_numbers_on(PyObject *module, PyObject *arguments);
PyObject *read_numbers(PyObject *module, PyObject *arguments);
PyObject *write_numbers(PyObject *module, PyObject *arguments);
