#include "python/lender.h"

#include "python/pytorch.h"

static PyObject *allocate_bytes(DLDevice device, int64_t bytes) {
    PyObject *allocator = torch_allocator(device);
    PyObject *shape = allocator ? tuple_of(&bytes, 1) : NULL;
    PyObject *strides = shape ? tuple_of(&(int64_t){1}, 1) : NULL;
    PyObject *tensor = strides ? torch_allocate(allocator, DTYPE_U8, shape, strides) : NULL;
    Py_XDECREF(strides);
    Py_XDECREF(shape);
    Py_XDECREF(allocator);
    return tensor;
}

// PyTorch keeps blocks of up to this size in a pool apart, which may be full while the other is
// not.
enum { LARGEST_SMALL_BLOCK = 1 << 20 };

static wick_status lend(DLDevice device, size_t bytes, loan *out) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *tensor = allocate_bytes(device, (int64_t)bytes);
    if (!tensor && bytes <= LARGEST_SMALL_BLOCK && PyErr_ExceptionMatches(PyExc_RuntimeError)) {
        PyErr_Clear();
        tensor = allocate_bytes(device, LARGEST_SMALL_BLOCK + 1);
    }
    DLTensor read = {0};
    if (tensor && !torch_read(tensor, &read)) Py_CLEAR(tensor);
    PyGILState_Release(state);
    *out = (loan){(char *)read.data + read.byte_offset, bytes, tensor};
    return tensor ? WICK_OK : WICK_NO_MEMORY;
}

static void take_back(const loan *ended) {
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)ended->owner);
    PyGILState_Release(state);
}

// If this fails, the next try at allocating says what is wrong.
static void make_room(DLDevice device) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *none =
        call_helper("wick._pytorch", "make_room", Py_BuildValue("(i)", device.device_id));
    if (!none) PyErr_Clear();
    Py_XDECREF(none);
    PyGILState_Release(state);
}

const lender *torch_lender(DLDevice device) {
    static const lender on_cpu = {lend, take_back, NULL}, on_gpu = {lend, take_back, make_room};
    return device.device_type == kDLCPU ? &on_cpu : &on_gpu;
}

void torch_name_lack_of_memory(DLDevice device) {
    if (device.device_type != kDLCUDA) return;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *named = call_helper("wick._pytorch", "as_out_of_memory", PyTuple_Pack(1, error));
    if (named && named != Py_None) {
        PyErr_SetObject((PyObject *)Py_TYPE(named), named);
        Py_DECREF(type);
        Py_DECREF(error);
        Py_XDECREF(traceback);
    } else {
        PyErr_Restore(type, error, traceback);
    }
    Py_XDECREF(named);
}
