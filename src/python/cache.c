// wick's cache on disk, for the programs of torch.compile's back end.
#include "python/extension.h"

#include "support/cache/cache.h"

#include <stdlib.h>
#include <unistd.h>

PyObject *cache_is_usable(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    cache_folder folder;
    if (!cache_folder_open(&folder, true)) Py_RETURN_FALSE;
    close(folder.descriptor);
    Py_RETURN_TRUE;
}

// A worker keeps what its guests send it, but under keys that no list of parts can have.
static cache_key key_of_program(const char *name) {
    return cache_key_of((const char *[]){"torch.compile", name}, 2);
}

PyObject *cache_get_program(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    if (!PyArg_ParseTuple(arguments, "s", &name)) return NULL;
    const cache_key key = key_of_program(name);
    void *bytes;
    size_t size;
    if (!cache_get(&key, &bytes, &size)) Py_RETURN_NONE;
    PyObject *found = PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
    free(bytes);
    return found;
}

PyObject *cache_put_program(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    PyObject *stored;
    if (!PyArg_ParseTuple(arguments, "sS", &name, &stored)) return NULL;
    const cache_key key = key_of_program(name);
    const char *bytes = PyBytes_AsString(stored);
    const size_t size = (size_t)PyBytes_Size(stored);
    RUN_WITHOUT_LOCK(cache_put(&key, bytes, size));
    Py_RETURN_NONE;
}
