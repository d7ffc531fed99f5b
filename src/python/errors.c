// The engine's failures as Python's exceptions.
#include "python/extension.h"

#define NAME(name) #name,
static const char *const reason_names[] = {WICK_REASONS(NAME)};
#undef NAME

// Text may not be UTF-8, as when a name was cut short.
static PyObject *text_between(const failure_record *failed, size_t start, size_t end) {
    return PyUnicode_DecodeUTF8(failed->message + start, (Py_ssize_t)(end - start), "replace");
}

// The message up to its notes, with a number in place of each "position N".
static PyObject *pieces_of(const failure_record *failed) {
    PyObject *pieces = PyTuple_New(2 * (Py_ssize_t)failed->position_count + 1);
    size_t start = 0;
    Py_ssize_t count = 0;
    for (size_t i = 0; pieces && i < failed->position_count; i++) {
        const named_position *named = &failed->positions[i];
        PyTuple_SetItem(pieces, count++, text_between(failed, start, named->start));
        PyTuple_SetItem(pieces, count++, PyLong_FromSize_t(named->position));
        start = named->end;
    }
    if (pieces) PyTuple_SetItem(pieces, count, text_between(failed, start, failed->notes_start));
    if (PyErr_Occurred()) Py_CLEAR(pieces);
    return pieces;
}

PyObject *raise_failure_as(PyObject *type) {
    const failure_record *failed = status_failure();
    const char *operator_name = failed->operator_name ? failed->operator_name : "";
    PyObject *notes = text_between(failed, failed->notes_start, strlen(failed->message));
    PyObject *message = ask_python("wick._errors", "Message", "(NssN)", pieces_of(failed),
                                   reason_names[failed->reason], operator_name, notes);
    if (message) PyErr_SetObject(type, message);
    Py_XDECREF(message);
    return NULL;
}

PyObject *raise_status(wick_status status) {
    if (PyErr_Occurred()) return NULL;
    PyObject *const types[] = {
        [WICK_INVALID] = InvalidArgument,        [WICK_MALFORMED] = InvalidArgument,
        [WICK_UNSUPPORTED] = CannotFuse,         [WICK_LIMIT] = CannotFuse,
        [WICK_NO_MEMORY] = PyExc_MemoryError,    [WICK_IO] = PyExc_OSError,
        [WICK_UNAVAILABLE] = PyExc_RuntimeError, [WICK_DEVICE_FAULT] = PyExc_RuntimeError,
        [WICK_OUT_OF_RANGE] = OutOfRange,        [WICK_CONNECTION] = PyExc_ConnectionError};
    if (types[status] == InvalidArgument || types[status] == CannotFuse ||
        types[status] == OutOfRange)
        return raise_failure_as(types[status]);
    // Nothing acts on the facts of the others, and with no memory there may be no room for them.
    return PyErr_Format(types[status], "%s", wick_error_message());
}

PyObject *none_or_raise(wick_status status) {
    return status == WICK_OK ? Py_NewRef(Py_None) : raise_status(status);
}
