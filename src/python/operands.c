// Python objects as the arguments of a call.
#include "python/pytorch.h"
#include "python/remote.h"

static const char *type_name_of(call *c, PyObject *object) {
    if (object == Py_None) return "None";
    return PyUnicode_AsUTF8AndSize(call_own(c, PyType_GetName(Py_TYPE(object))), NULL);
}

static bool is_python_number(PyObject *object) {
    return !torch_kind(object) &&
           (PyLong_Check(object) || PyFloat_Check(object) || PyComplex_Check(object));
}

static void read_scalar(call *c, size_t index, size_t position, wick_scalar *out) {
    PyObject *object = c->objects[index][position];
    if (read_number(object, out)) return;
    if (PyLong_Check(object))
        call_refuse_because(c, CannotFuse, WICK_REASON_INTEGER_OVERFLOW, index, position,
                            "does not fit in 64 bits");
    call_refuse(c, PyExc_TypeError, index, position, "is %s, in a list of numbers",
                type_name_of(c, object));
}

// ---- Arrays ----

// From the codes of Python's struct module, in this machine's byte order.
static DLDataType dtype_of_buffer(const Py_buffer *view) {
    const char *code = view->format + (view->format[0] && strchr("@=<", view->format[0]));
    const DLDataType unknown = {0};
    if (!code[0] || strlen(code) != (code[0] == 'Z' ? 2U : 1U)) return unknown;
    static const struct {
        const char *codes;
        DLDataTypeCode kind;
    } kinds[] = {
        {"?", kDLBool}, {"B", kDLUInt}, {"bhilq", kDLInt}, {"efd", kDLFloat}, {"Z", kDLComplex}};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (strchr(kinds[i].codes, code[0]))
            return (DLDataType){kinds[i].kind, 8 * view->itemsize, 1};
    return unknown;
}

// A subclass, such as a masked array or a matrix, has operators of its own.
static bool is_plain_array(call *c, PyObject *object) {
    static PyObject *ndarray;
    if ((PyObject *)Py_TYPE(object) == ndarray) return true;
    if (!PyDict_GetItemString(PyImport_GetModuleDict(), "numpy")) return false;
    if (!ndarray) ndarray = Py_NewRef(call_own(c, ask_python("wick._numpy", "array_type", "()")));
    return call_own(c, ask_python("wick._numpy", "is_plain", "(O)", object)) == Py_True;
}

static void read_array(call *c, size_t index, size_t position, DLTensor *out) {
    PyObject *object = c->objects[index][position];
    if (!PyObject_CheckBuffer(object))
        call_refuse(c, PyExc_TypeError, index, position, "is %s, where a tensor is needed",
                    type_name_of(c, object));
    held_array *held = ARENA_NEW(&c->memory, held_array, 1);
    Py_buffer *view = &held->view;
    if (!is_plain_array(c, object) || PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO) < 0) {
        PyErr_Clear();
        call_refuse(c, CannotFuse, index, position, "is a %s that wick cannot read",
                    type_name_of(c, object));
    }
    held->index = index;
    held->position = position;
    held->next = c->arrays;
    c->arrays = held;
    *out = (DLTensor){.data = view->buf,
                      .device = {kDLCPU, 0},
                      .ndim = view->ndim,
                      .dtype = dtype_of_buffer(view),
                      .shape = view->shape,
                      .strides = ARENA_NEW(&c->memory, int64_t, view->ndim)};
    if (dtype_from_dlpack(out->dtype) == DTYPE_UNKNOWN)
        call_refuse(c, CannotFuse, index, position, "has a dtype that wick lacks ('%.32s')",
                    view->format);
    const int alignment = dtypes[dtype_real_part(dtype_from_dlpack(out->dtype))].size;
    bool is_aligned = (uintptr_t)view->buf % alignment == 0;
    for (int d = 0; d < view->ndim; d++) {
        out->strides[d] = view->strides[d] / view->itemsize;
        is_aligned &= view->strides[d] % view->itemsize == 0;
    }
    if (!is_aligned) call_refuse(c, CannotFuse, index, position, "is not aligned in memory");
}

// ---- PyTorch's tensors ----

static _Noreturn void refuse_tensor(call *c, size_t index, size_t position) {
    PyErr_Clear();
    PyObject *verdict =
        call_own(c, ask_python("wick._pytorch", "refusal_of", "(O)", c->objects[index][position]));
    call_refuse(c, PyTuple_GetItem(verdict, 0), index, position, "%s",
                PyUnicode_AsUTF8AndSize(PyTuple_GetItem(verdict, 1), NULL));
}

static void note_torch(call *c) {
    if (c->has_torch) return;
    if (!c->is_unseen) call_require(c, torch_is_unwatched());
    c->has_torch = true;
}

static void read_torch(call *c, size_t index, size_t position, int kind, DLTensor *out) {
    PyObject **object = &c->objects[index][position];
    note_torch(c);
    if (kind == TORCH_SUBCLASS &&
        call_own(c, ask_python("wick._pytorch", "acts_plain", "(O)", *object)) != Py_True)
        refuse_tensor(c, index, position);
    if (!torch_read(*object, out) ||
        (out->device.device_type != kDLCPU && out->device.device_type != kDLCUDA))
        refuse_tensor(c, index, position);
    if (!call_check(c, torch_is_lazy(*object, out))) return;

    PyObject *plain = call_own(c, ask_python("wick._pytorch", "resolve", "(O)", *object));
    *ARENA_PUSH(&c->memory, c->stand_ins, c->stand_in_count) = (stand_in){index, position, *object};
    *object = plain;
    call_require(c, torch_read(plain, out));
}

// As on this machine, one tensor of PyTorch's among arrays makes the results PyTorch's.
static void read_remote(call *c, remote_object *remote, DLTensor *out) {
    if (!c->remote || (c->remote->is_array && !remote->is_array)) c->remote = remote;
    *out = remote->tensor;
}

void read_tensor(call *c, size_t index, size_t position, DLTensor *out) {
    const int kind = torch_kind(c->objects[index][position]);
    if (kind)
        read_torch(c, index, position, kind, out);
    else if (is_remote(c->objects[index][position]))
        read_remote(c, (remote_object *)c->objects[index][position], out);
    else
        read_array(c, index, position, out);
}

// ---- Whole arguments ----

static void read_unusual_tensors(call *c, size_t index, DLTensor *tensors, size_t count) {
    for (size_t position = 0; position < count; position++) {
        DLTensor *each = &tensors[position];
        if (each->data) {
            note_torch(c);
        } else {
            read_tensor(c, index, position, each);
            copy_layout(&c->memory, each, position ? each - 1 : NULL);
        }
        c->is_mixed |= !same_device(each->device, tensors[0].device);
    }
}

// CPU tensors with no dimensions go with any device, so they do not decide the call's.
static void read_tensors(call *c, size_t index, DLTensor *tensors, size_t count) {
    if (count == 0) return;
    c->versions[index] = ARENA_UNFILLED(&c->memory, version_count *, count);
    if (torch_read_usual(&c->memory, c->objects[index], count, tensors, c->versions[index]))
        note_torch(c);
    else
        read_unusual_tensors(c, index, tensors, count);
    bool decides_device = false;
    for (const DLTensor *each = tensors; each < tensors + count && !decides_device; each++)
        decides_device = each->ndim > 0 || each->device.device_type != kDLCPU;
    if (!decides_device) return;
    c->is_mixed |= c->has_device && !same_device(c->device, tensors[0].device);
    c->device = tensors[0].device;
    c->has_device = true;
}

PyObject *const *hold_items(call *c, PyObject *list, size_t *out_count) {
    // PySequence_Tuple would take a subclass's items one by one, through an iterator.
    const bool iterates_as_list =
        !PyTuple_CheckExact(list) &&
        PyType_GetSlot(Py_TYPE(list), Py_tp_iter) == PyType_GetSlot(&PyList_Type, Py_tp_iter);
    PyObject *tuple = call_own(c, iterates_as_list ? PyList_AsTuple(list) : PySequence_Tuple(list));
    *out_count = PyTuple_Size(tuple);
    return tuple_items(tuple);
}

static void read_list(call *c, size_t index, PyObject *list) {
    size_t count;
    PyObject *const *items = hold_items(c, list, &count);
    // A copy, since another tensor may come to stand in for one of them.
    c->objects[index] = arena_copy(&c->memory, items, count, sizeof(PyObject *));
    if (count > 0 && is_python_number(items[0])) {
        wick_scalar *scalars = ARENA_UNFILLED(&c->memory, wick_scalar, count);
        c->args[index] = wick_scalars(scalars, count);
        for (size_t i = 0; i < count; i++) {
            if (i > 0 && items[i] == items[i - 1])
                scalars[i] = scalars[i - 1];
            else
                read_scalar(c, index, i, &scalars[i]);
        }
    } else {
        DLTensor *tensors = ARENA_UNFILLED(&c->memory, DLTensor, count);
        c->args[index] = wick_tensors(tensors, count);
        read_tensors(c, index, tensors, count);
    }
}

void read_inputs(call *c, PyObject *const *inputs, size_t count, size_t room) {
    call_check(c, torch_connect());
    c->device = (DLDevice){kDLCPU, 0};
    c->args = ARENA_NEW(&c->memory, wick_arg, room);
    c->objects = ARENA_NEW(&c->memory, PyObject **, room);
    c->versions = ARENA_NEW(&c->memory, version_count **, room);
    PyObject **singles = arena_copy(&c->memory, inputs, count, sizeof(PyObject *));
    for (size_t index = 0; index < count; index++) {
        PyObject *input = singles[index];
        wick_arg *arg = &c->args[index];
        c->objects[index] = &singles[index];
        if (input == Py_None) continue;
        if (PyList_Check(input) || PyTuple_Check(input)) {
            read_list(c, index, input);
        } else if (is_python_number(input)) {
            *arg = wick_int(0);
            read_scalar(c, index, 0, &arg->scalar);
        } else {
            DLTensor *tensor = ARENA_NEW(&c->memory, DLTensor, 1);
            *arg = wick_tensor(tensor);
            read_tensors(c, index, tensor, 1);
        }
    }
}
