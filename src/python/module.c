#include "python/extension.h"

#include "net/wire/channel.h"
#include "python/pytorch.h"
#include "python/remote.h"
#include "python/replay.h"
#include "support/base/log.h"

PyObject *InvalidArgument, *OutOfRange, *CannotFuse, *MixedDevices;

PyObject *string_of(const char *bytes) {
    return PyUnicode_FromFormat("%s", bytes);
}

void free_object(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF((PyObject *)type);
}

bool read_number(PyObject *object, wick_scalar *out) {
    int overflows = 0;
    if (PyBool_Check(object))
        *out = wick_bool(object == Py_True).scalar;
    else if (PyFloat_Check(object))
        *out = wick_float(PyFloat_AsDouble(object)).scalar;
    else if (PyLong_Check(object))
        *out = wick_int(PyLong_AsLongLongAndOverflow(object, &overflows)).scalar;
    else if (PyComplex_Check(object))
        *out = (wick_scalar){WICK_COMPLEX, 0, PyComplex_RealAsDouble(object),
                             PyComplex_ImagAsDouble(object)};
    else
        return false;
    return !overflows;
}

static size_t tuple_header_bytes;

PyObject **tuple_items(PyObject *tuple) {
    return (PyObject **)((char *)tuple + tuple_header_bytes);
}

// The items of an object of variable size follow its type's basic size.
static void find_tuple_items(call *c) {
    PyObject *size = PyObject_GetAttrString((PyObject *)&PyTuple_Type, "__basicsize__");
    tuple_header_bytes = PyLong_AsSize_t(call_own(c, size));
    if (tuple_items(call_own(c, PyTuple_Pack(1, size)))[0] != size)
        arena_raise(&c->memory, WICK_UNSUPPORTED, "this Python lays out its tuples in a new way");
}

PyObject *tuple_of(const int64_t *numbers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(numbers[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *ask_python(const char *module, const char *name, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *imported = arguments ? PyImport_ImportModule(module) : NULL;
    PyObject *function = imported ? PyObject_GetAttrString(imported, name) : NULL;
    PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(imported);
    Py_XDECREF(arguments);
    return result;
}

static PyObject *counts(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    const wick_statistics now = wick_stats();
    return Py_BuildValue("KK", (unsigned long long)now.compiles, (unsigned long long)now.launches);
}

static PyObject *log_function(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name, *lines = NULL;
    if (!PyArg_ParseTuple(arguments, "s|s", &name, &lines)) return NULL;
    log_topic topic = 0;
    while (topic < LOG_TOPICS && strcmp(name, log_topic_names[topic]) != 0) topic++;
    if (topic == LOG_TOPICS) return PyErr_Format(PyExc_ValueError, "there is no topic '%s'", name);
    if (!log_wants(topic)) Py_RETURN_FALSE;
    if (lines) log_lines(topic, lines);
    Py_RETURN_TRUE;
}

static PyObject *follow_casts(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int saturates, rounds_once;
    if (!PyArg_ParseTuple(arguments, "pp", &saturates, &rounds_once)) return NULL;
    graph_follow_cast_rules((saturates ? CASTS_SATURATE_E4M3 : 0) |
                            (rounds_once ? CASTS_ROUND_DOUBLES_ONCE : 0));
    Py_RETURN_NONE;
}

DEFINE_METHOD(gather_state)
DEFINE_METHOD(are_numbers_on)
DEFINE_METHOD(are_same)
DEFINE_METHOD(join)
DEFINE_METHOD(dtypes_of)
DEFINE_METHOD(find_overlaps)
DEFINE_METHOD(read_numbers)
DEFINE_METHOD(write_numbers)

static PyMethodDef functions[] = {
    {"counts", counts, METH_NOARGS, NULL},
    {"log", log_function, METH_VARARGS, NULL},
    {"has_cache", cache_is_usable, METH_NOARGS, NULL},
    {"cache_get", cache_get_program, METH_VARARGS, NULL},
    {"cache_put", cache_put_program, METH_VARARGS, NULL},
    {"describe", (PyCFunction)(void (*)(void))describe_layouts, METH_FASTCALL, NULL},
    {"run_whole", (PyCFunction)(void (*)(void))run_whole, METH_FASTCALL, NULL},
    {"report_again", report_again, METH_NOARGS, NULL},
    {"gather_state", gather_state_method, METH_VARARGS, NULL},
    {"are_numbers_on", are_numbers_on_method, METH_VARARGS, NULL},
    {"are_same", are_same_method, METH_VARARGS, NULL},
    {"join", join_method, METH_VARARGS, NULL},
    {"dtypes_of", dtypes_of_method, METH_VARARGS, NULL},
    {"find_overlaps", find_overlaps_method, METH_VARARGS, NULL},
    {"read_numbers", read_numbers_method, METH_VARARGS, NULL},
    {"write_numbers", write_numbers_method, METH_VARARGS, NULL},
    {"refuse_if_watched", torch_refuse_if_watched, METH_NOARGS, NULL},
    {"follow_casts", follow_casts, METH_VARARGS, NULL},
    {"use_shortcuts", torch_use_shortcuts, METH_O, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "wick._core", .m_size = -1,
                                        .m_methods = functions};

static PyObject *find_exception(call *c, const char *name) {
    PyObject *errors = call_own(c, PyImport_ImportModule("wick._errors"));
    return Py_NewRef(call_own(c, PyObject_GetAttrString(errors, name)));
}

static PyObject *create_module(call *c) {
    InvalidArgument = find_exception(c, "InvalidArgument");
    CannotFuse = find_exception(c, "CannotFuse");
    OutOfRange = find_exception(c, "OutOfRange");
    MixedDevices = find_exception(c, "MixedDevices");
    find_tuple_items(c);
    remote_type = (PyTypeObject *)PyType_FromSpec(&remote_spec);
    call_require(c, remote_type);

    PyObject *module = call_own(c, PyModule_Create(&definition));
    PyObject *members = PyModule_GetDict(module);
    call_put(c, members, "Function", PyType_FromSpec(&function_spec));
    call_put(c, members, "Program", PyType_FromSpec(&program_spec));
    call_put(c, members, "View", PyType_FromSpec(&view_spec));
    call_put(c, members, "Connection", PyType_FromSpec(&connection_spec));
    call_put(c, members, "Remote", Py_NewRef((PyObject *)remote_type));
    call_put(c, members, "Profile", PyType_FromSpec(&profile_spec));
    call_put(c, members, "VERSION", PyUnicode_FromString(wick_version()));
    add_tables(c, members);
    add_replay(c, module);
    return Py_NewRef(module);
}

PyMODINIT_FUNC PyInit__core(void) { // NOLINT(readability-identifier-naming): Python names it.
    channel_set_interrupter(has_pending_interrupt);
    return call_run(&(call){0}, create_module);
}
