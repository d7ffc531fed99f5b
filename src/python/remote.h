// _core.Connection, and _core.Remote: a tensor on its worker.
#pragma once

#include "python/call.h"

typedef struct connection_object {
    PyObject base;
    wick_device *device;
} connection_object;

typedef struct remote_object {
    PyObject base;
    connection_object *connection;
    PyObject *viewed; // The tensor that owns its memory, or NULL for itself.
    bool is_array;    // It follows NumPy's rules.
    DLTensor tensor;
    int64_t shape[WICK_MAX_RANK], strides[WICK_MAX_RANK];
} remote_object;

extern PyType_Spec connection_spec, remote_spec;
extern PyTypeObject *remote_type;

static inline bool is_remote(PyObject *object) {
    return PyObject_TypeCheck(object, remote_type);
}

// For channel_set_interrupter.
bool has_pending_interrupt(void);

// These give a tensor of the same class and worker as `model`, or NULL with an exception set.
PyObject *remote_allocate_like(const remote_object *model, const wick_layout *layout);
PyObject *remote_view(remote_object *model, const wick_layout *layout);
