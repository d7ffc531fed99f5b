#include "python/remote.h"

#include "net/wire/sentinel.h"
#include "runtime/remote/remote.h"

#include <stdio.h>
#include <unistd.h>

PyTypeObject *remote_type;

// ---- Waiting ----
//
// Nothing here touches a connection while it holds the interpreter's lock, since another thread may
// be waiting with that connection's.

static bool was_interrupted; // Only the main thread sets it.

// The signal stays pending. Its handler runs after the wait, so that it can use the connection.
bool has_pending_interrupt(void) {
    if (gettid() != getpid() || !Py_IsInitialized()) return false;
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool is_pending = PyOS_InterruptOccurred();
    if (is_pending) PyErr_SetInterrupt();
    was_interrupted |= is_pending;
    PyGILState_Release(state);
    return is_pending;
}

static bool should_try_again(wick_status status) {
    if (status != WICK_IO || !was_interrupted || gettid() != getpid()) return false;
    was_interrupted = false;
    return PyErr_CheckSignals() == 0;
}

// As Python's own calls do, it starts again if the handler of Ctrl-C raises nothing.
#define RETRYING(call)                                                                             \
    ({                                                                                             \
        wick_status status_;                                                                       \
        do status_ = WITHOUT_LOCK(call);                                                           \
        while (should_try_again(status_));                                                         \
        status_;                                                                                   \
    })

// ---- Tensors ----

static remote_object *create_remote(PyTypeObject *type, connection_object *connection,
                                    bool is_array, const wick_layout *layout) {
    remote_object *made = (remote_object *)PyType_GenericAlloc(type, 0);
    if (!made) return NULL;
    made->connection = (connection_object *)Py_NewRef(&connection->base);
    made->is_array = is_array;
    memcpy(made->shape, layout->shape, sizeof made->shape);
    memcpy(made->strides, layout->strides, sizeof made->strides);
    made->tensor = (DLTensor){
        NULL, connection->device->dlpack, layout->ndim, layout->dtype, made->shape, made->strides,
        0};
    return made;
}

// The bytes that it touches.
static extent extent_of(const DLTensor *tensor) {
    extent touched;
    tensor_measure(tensor, &touched);
    return touched;
}

static PyObject *with_memory(remote_object *made) {
    if (!made) return NULL;
    const wick_status status = WITHOUT_LOCK(
        wick_alloc(made->connection->device, extent_of(&made->tensor).high, &made->tensor.data));
    if (status == WICK_OK) return &made->base;
    raise_status(status);
    Py_DECREF(&made->base);
    return NULL;
}

PyObject *remote_allocate_like(const remote_object *model, const wick_layout *layout) {
    return with_memory(
        create_remote(Py_TYPE((PyObject *)model), model->connection, model->is_array, layout));
}

PyObject *remote_view(remote_object *model, const wick_layout *layout) {
    remote_object *made =
        create_remote(Py_TYPE(&model->base), model->connection, model->is_array, layout);
    if (!made) return NULL;
    made->viewed = Py_NewRef(model->viewed ? model->viewed : &model->base);
    made->tensor.data =
        (void *)((uintptr_t)model->tensor.data + layout->offset * (layout->dtype.bits / 8));
    return &made->base;
}

static void destroy_remote(PyObject *object) {
    remote_object *self = (remote_object *)object;
    if (!self->viewed) RUN_WITHOUT_LOCK(wick_free(self->connection->device, self->tensor.data));
    Py_XDECREF(self->viewed);
    Py_DECREF(&self->connection->base);
    free_object(object);
}

static PyObject *layout_method(PyObject *object, PyObject *Py_UNUSED(nothing)) {
    const remote_object *self = (remote_object *)object;
    return Py_BuildValue("sNNO", dtypes[dtype_from_dlpack(self->tensor.dtype)].name,
                         tuple_of(self->shape, self->tensor.ndim),
                         tuple_of(self->strides, self->tensor.ndim), self->connection);
}

// ---- Copies, between tensors of one layout ----

static const DLTensor *read_host(call *c, PyObject *object) {
    read_inputs(c, &object, 1, 1);
    const DLTensor *host = c->args[0].tensors;
    if (c->args[0].kind != WICK_ARG_TENSOR || host->device.device_type != kDLCPU ||
        host->ndim > WICK_MAX_RANK || dtype_from_dlpack(host->dtype) == DTYPE_UNKNOWN ||
        extent_of(host).low < 0)
        call_refuse(c, CannotFuse, 0, 0, "has a dtype, rank or layout that a worker cannot hold");
    return host;
}

static PyObject *put(call *c) {
    connection_object *connection = (connection_object *)c->self;
    PyTypeObject *type;
    PyObject *source;
    call_parse(c, "O!O", &PyType_Type, &type, &source);
    if (!PyType_IsSubtype(type, remote_type))
        return PyErr_Format(PyExc_TypeError, "expected a class of Remote");
    const DLTensor *host = read_host(c, source);
    wick_layout layout = {.dtype = host->dtype, .ndim = host->ndim};
    for (int d = 0; d < host->ndim; d++) {
        layout.shape[d] = host->shape[d];
        layout.strides[d] = host->strides[d];
    }
    remote_object *far = (remote_object *)call_own(
        c, with_memory(create_remote(type, connection, !c->has_torch, &layout)));
    const extent touched = extent_of(host);
    arena_check(&c->memory, RETRYING(wick_upload(connection->device, far->tensor.data, touched.data,
                                                 touched.high, NULL)));
    return Py_NewRef(&far->base);
}

static PyObject *fetch(call *c) {
    const remote_object *far = (remote_object *)c->self;
    PyObject *target = c->arguments;
    const extent to = extent_of(read_host(c, target)), from = extent_of(&far->tensor);
    if (to.high != from.high || from.low < 0 || (c->arrays && c->arrays->view.readonly))
        call_refuse(c, InvalidArgument, 0, 0, "cannot hold the tensor");
    arena_check(&c->memory, RETRYING(wick_download(far->connection->device, to.data, from.data,
                                                   from.high, NULL)));
    return Py_NewRef(target);
}

DEFINE_METHOD(put)
DEFINE_METHOD(fetch)

static PyMethodDef remote_methods[] = {
    {"_layout", layout_method, METH_NOARGS, NULL}, {"_fetch", fetch_method, METH_O, NULL}, {0}};
static PyType_Slot remote_slots[] = {
    {Py_tp_dealloc, destroy_remote}, {Py_tp_methods, remote_methods}, {0}};
PyType_Spec remote_spec = {
    "wick._core.Remote", sizeof(remote_object), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, remote_slots};

// ---- Connections ----

// It goes past sys.stderr, since the thread that calls this must not wait for the interpreter.
static void report_link(bool is_lost, const char *words) {
    (void)is_lost;
    dprintf(STDERR_FILENO, "wick: %s\n", words);
}

static PyObject *create_connection(PyTypeObject *type, PyObject *arguments,
                                   PyObject *Py_UNUSED(keywords)) {
    const char *name, *program = NULL;
    wick_device *device;
    if (!PyArg_ParseTuple(arguments, "s|z", &name, &program)) return NULL;
    if (program) sentinel_set_program(program);
    channel_set_reporter(report_link);
    const wick_status status = WITHOUT_LOCK(remote_open(name, &device));
    if (status != WICK_OK) return raise_status(status);
    connection_object *self = (connection_object *)PyType_GenericAlloc(type, 0);
    if (!self) {
        wick_device_close(device);
        return NULL;
    }
    self->device = device;
    return &self->base;
}

static wick_device *device_of(PyObject *self) {
    return ((connection_object *)self)->device;
}

// Functions that have run there still hold the device.
static void destroy_connection(PyObject *self) {
    RUN_WITHOUT_LOCK(remote_disconnect(device_of(self)));
    RUN_WITHOUT_LOCK(wick_device_close(device_of(self)));
    free_object(self);
}

static PyObject *close_method(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    RUN_WITHOUT_LOCK(remote_disconnect(device_of(self)));
    Py_RETURN_NONE;
}

static PyObject *synchronize_method(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return none_or_raise(RETRYING(wick_synchronize(device_of(self), NULL)));
}

static PyObject *names_method(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return Py_BuildValue("NN", string_of(device_of(self)->name),
                         string_of(device_of(self)->description));
}

static PyMethodDef connection_methods[] = {{"close", close_method, METH_NOARGS, NULL},
                                           {"synchronize", synchronize_method, METH_NOARGS, NULL},
                                           {"_names", names_method, METH_NOARGS, NULL},
                                           {"_put", put_method, METH_VARARGS, NULL},
                                           {0}};
static PyType_Slot connection_slots[] = {{Py_tp_new, create_connection},
                                         {Py_tp_dealloc, destroy_connection},
                                         {Py_tp_methods, connection_methods},
                                         {0}};
PyType_Spec connection_spec = {"wick._core.Connection", sizeof(connection_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, connection_slots};
