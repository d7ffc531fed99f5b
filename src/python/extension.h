// What the files of the Python extension, wick._core, share. python/wick/_core.pyi documents it.
#pragma once

#include <Python.h>

#include "runtime/api/function.h"

// The status of `call`, during which other threads run.
#define WITHOUT_LOCK(call)                                                                         \
    ({                                                                                             \
        PyThreadState *const thread_ = PyEval_SaveThread();                                        \
        const wick_status outcome_ = (call);                                                       \
        PyEval_RestoreThread(thread_);                                                             \
        outcome_;                                                                                  \
    })

#define RUN_WITHOUT_LOCK(statement) (void)WITHOUT_LOCK((statement, WICK_OK))

// gcc takes a function that only prefetches to have no effect, and drops the call unless it is
// inlined.
#define PREFETCHER static inline __attribute__((always_inline)) void

static inline bool same_device(DLDevice a, DLDevice b) {
    return a.device_type == b.device_type && a.device_id == b.device_id;
}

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
// The items of an exact tuple, in place. The limited API's call for each is slow on long lists.
PyObject **tuple_items(PyObject *tuple);
PyObject *tuple_of(const int64_t *numbers, int count);
// Calls a function of the package's. `format` makes the tuple of its arguments, as in
// Py_BuildValue.
PyObject *ask_python(const char *module, const char *name, const char *format, ...);

// ---- function.c, layouts.c, profile.c, program.c, views.c ----

extern PyType_Spec function_spec, profile_spec, program_spec, view_spec;
PyObject *describe_layouts(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

// ---- faults.c ----

PyObject *run_whole(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *report_again(PyObject *module, PyObject *nothing);

// ---- cache.c ----

PyObject *cache_is_usable(PyObject *module, PyObject *nothing);
PyObject *cache_get_program(PyObject *module, PyObject *arguments);
PyObject *cache_put_program(PyObject *module, PyObject *arguments);
