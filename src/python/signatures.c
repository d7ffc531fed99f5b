// What a CUDA graph freezes of a call's arguments.
#include "python/pytorch.h"
#include "python/replay.h"
#include "support/base/numbers.h"

enum { VECTOR_BYTES = 16 };
enum { FROZEN_NONE, FROZEN_NUMBER, FROZEN_ON_HOST, FROZEN_ON_GPU };

static bool freeze_number(PyObject *argument, frozen_argument *out) {
    wick_scalar number;
    if (!read_number(argument, &number)) return false;
    out->words[0] = FROZEN_NUMBER | (uint64_t)number.kind << 8;
    out->words[1] = number.integer;
    memcpy(&out->words[2], &number.real, sizeof number.real);
    memcpy(&out->words[3], &number.imaginary, sizeof number.imaginary);
    out->word_count = 4;
    return true;
}

static uint64_t first_word(uint64_t kind, const DLTensor *tensor) {
    return kind | (uint64_t)tensor->ndim << 8 | (uint64_t)tensor->dtype.code << 16 |
           (uint64_t)tensor->dtype.bits << 24 | (uint64_t)tensor->dtype.lanes << 32;
}

static bool freeze_on_host(const DLTensor *tensor, const char *data, frozen_argument *out) {
    const size_t bytes = (size_t)tensor->dtype.bits * tensor->dtype.lanes / 8;
    if (tensor->ndim > 0 || !data || bytes > 2 * sizeof *out->words) return false;
    out->words[0] = first_word(FROZEN_ON_HOST, tensor);
    out->words[1] = 0;
    out->words[2] = 0;
    memcpy(&out->words[1], data, bytes);
    out->word_count = 3;
    return true;
}

static bool freeze_on_gpu(const DLTensor *tensor, char *data, frozen_argument *out) {
    if (tensor->ndim > WICK_MAX_RANK) return false;
    bool is_empty = false;
    int64_t span = 1;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        out->words[1 + 2 * axis] = tensor->shape[axis];
        out->words[2 + 2 * axis] = tensor->strides[axis];
        is_empty |= tensor->shape[axis] == 0;
        span += (tensor->shape[axis] - 1) * tensor->strides[axis];
    }
    out->address = is_empty ? NULL : data;
    // No kernel loads a vector from less than one, so a token may be any slice of its sequence.
    const bool has_vector = span * tensor->dtype.bits * tensor->dtype.lanes / 8 >= VECTOR_BYTES;
    const uint64_t misalignment = has_vector ? (uintptr_t)out->address % KEPT_ALIGNMENT : 0;
    out->words[0] = first_word(FROZEN_ON_GPU, tensor) | misalignment << 48;
    out->word_count = 1 + 2 * (size_t)tensor->ndim;
    return is_empty || data; // A storage may have been resized to nothing.
}

bool freeze_argument(PyObject *argument, int gpu, frozen_argument *out) {
    out->address = NULL;
    out->words[0] = FROZEN_NONE;
    out->word_count = 1;
    if (torch_kind(argument) != TORCH_PLAIN)
        return argument == Py_None || freeze_number(argument, out);
    DLTensor tensor;
    if (!or_clear_error(torch_read(argument, &tensor) && torch_is_lazy(argument, &tensor) == 0))
        return false;
    char *data = tensor.data ? (char *)tensor.data + tensor.byte_offset : NULL;
    if (tensor.device.device_type == kDLCPU) return freeze_on_host(&tensor, data, out);
    const bool is_here = tensor.device.device_type == kDLCUDA && tensor.device.device_id == gpu;
    return is_here && freeze_on_gpu(&tensor, data, out);
}

PyObject *hash_layouts(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *inputs, *indices;
    int gpu;
    if (!PyArg_ParseTuple(arguments, "O!O!i", &PyList_Type, &inputs, &PyTuple_Type, &indices, &gpu))
        return NULL;
    if (torch_connect() < 0) return NULL;
    uint64_t hash = 0;
    for (Py_ssize_t i = 0; i < PyTuple_Size(indices); i++) {
        PyObject *input = PyList_GetItem(inputs, PyLong_AsSsize_t(PyTuple_GetItem(indices, i)));
        if (!input) return NULL;
        frozen_argument frozen;
        if (!freeze_argument(input, gpu, &frozen)) Py_RETURN_NONE;
        hash = hash_bytes(hash, frozen.words, frozen.word_count * sizeof *frozen.words);
    }
    return PyLong_FromUnsignedLongLong(hash);
}

PyObject *addresses_of(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *inputs;
    int gpu;
    if (!PyArg_ParseTuple(arguments, "O!i", &PyList_Type, &inputs, &gpu)) return NULL;
    PyObject *addresses = PyTuple_New(PyList_Size(inputs));
    for (Py_ssize_t i = 0; addresses && i < PyTuple_Size(addresses); i++) {
        frozen_argument frozen;
        if (!freeze_argument(PyList_GetItem(inputs, i), gpu, &frozen)) {
            Py_DECREF(addresses);
            Py_RETURN_NONE;
        }
        PyObject *address = PyLong_FromVoidPtr(frozen.address);
        if (!address || PyTuple_SetItem(addresses, i, address) < 0) Py_CLEAR(addresses);
    }
    return addresses;
}
