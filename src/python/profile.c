// _core.Profile, which runs from when it is made.
#include "python/call.h"

typedef struct profile_object {
    PyObject base;
    wick_profile *profile;
} profile_object;

static wick_profile *profile_of(PyObject *self) {
    return ((profile_object *)self)->profile;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    int wants_cpu, wants_cuda;
    if (!PyArg_ParseTuple(arguments, "pp", &wants_cpu, &wants_cuda)) return NULL;
    profile_object *self = (profile_object *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    const wick_status status = wick_profile_start(
        wants_cpu * WICK_PROFILE_CPU | wants_cuda * WICK_PROFILE_CUDA, &self->profile);
    if (status == WICK_OK) return &self->base;
    Py_DECREF(&self->base);
    return raise_status(status);
}

static void destroy(PyObject *self) {
    RUN_WITHOUT_LOCK(wick_profile_destroy(profile_of(self)));
    free_object(self);
}

static PyObject *stop(call *c) {
    wick_profile *profile = profile_of(c->self);
    arena_check(&c->memory, WITHOUT_LOCK(wick_profile_stop(profile)));
    PyObject *rows = call_own(c, PyList_New(0)), *warnings = call_own(c, PyList_New(0));
    const wick_profile_row *row;
    for (size_t i = 0; (row = wick_profile_get_row(profile, i)); i++)
        call_append(c, rows,
                    Py_BuildValue("(NsNKKdd)N", string_of(row->node), row->kind,
                                  string_of(row->name), (unsigned long long)row->count,
                                  (unsigned long long)row->failures, row->seconds, row->bytes,
                                  string_of(row->kernels)));
    const char *warning;
    for (size_t i = 0; (warning = wick_profile_warning(profile, i)); i++)
        call_append(c, warnings, string_of(warning));
    return Py_BuildValue("sOO", wick_profile_summary(profile), rows, warnings);
}

static PyObject *write_method(PyObject *self, PyObject *path) {
    PyObject *encoded;
    if (!PyUnicode_FSConverter(path, &encoded)) return NULL;
    const char *bytes = PyBytes_AsString(encoded);
    const wick_status status = WITHOUT_LOCK(wick_profile_write(profile_of(self), bytes));
    Py_DECREF(encoded);
    return none_or_raise(status);
}

DEFINE_METHOD(stop)

static PyMethodDef methods[] = {
    {"stop", stop_method, METH_NOARGS, NULL}, {"write", write_method, METH_O, NULL}, {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
PyType_Spec profile_spec = {"wick._core.Profile", sizeof(profile_object), 0, Py_TPFLAGS_DEFAULT,
                            slots};
