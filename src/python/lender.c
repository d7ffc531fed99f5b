// PyTorch's allocator, as the source of a call's temporaries.
#include "python/pytorch.h"

static PyObject *allocate_bytes(DLDevice device, long long bytes) {
    PyObject *allocator = torch_allocator(device);
    if (!allocator) return NULL;
    PyObject *tensor = PyObject_CallFunction(allocator, "(L)(i)O", bytes, 1, torch_dtype(DTYPE_U8));
    Py_DECREF(allocator);
    return tensor;
}

// PyTorch keeps blocks of up to this size in a pool apart, which may be full while the other is
// not.
enum { LARGEST_SMALL_BLOCK = 1 << 20 };

static wick_status lend(DLDevice device, size_t bytes, loan *out) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *tensor = allocate_bytes(device, (long long)bytes);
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
    PyObject *none = ask_python("wick._pytorch", "make_room", "(i)", device.device_id);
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
    PyObject *named = ask_python("wick._pytorch", "as_out_of_memory", "(O)", error);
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
