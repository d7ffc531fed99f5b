// Reading PyTorch's tensors straight from the fields of its C++ objects, a list at a time.
//
// libtorch's functions take nine calls to describe a tensor, and each call waits for memory in
// turn. Here a loop takes one step along every tensor's chain of pointers, so their loads overlap.
//
// The layout is private to PyTorch. So fields_open checks each field that is used against samples,
// and nothing is read this way if one has moved. Dtypes, devices and flags are never decoded:
// libtorch is asked about the first tensor that has each pattern of their bits. Whatever is unusual
// is left for the caller to read by the public ways.
#pragma once

#include "python/extension.h"

typedef _Atomic uint32_t version_count;

// `samples` is wick._pytorch.field_samples. It needs libtorch_open to have succeeded.
bool fields_open(PyObject *samples);

// Reads only the dtype and the device, of an exact Tensor or Parameter.
bool fields_read_kind(PyObject *tensor, DLTensor *out);

// Reads plain memory with no lazy bit, and copies layouts as copy_layout does. An object that it
// leaves to the caller gets NULL for its data and its count. So does an inference tensor for its
// count. Like the data, a count lasts until the tensor is given other contents.
// Gives whether it has read them all, and they are on one device.
bool fields_read(arena *memory, PyObject *const *objects, size_t count, DLTensor *out,
                 version_count **out_versions);

// A new reference to each `.grad`. It is NULL where Python must be asked, as it must for None.
void fields_find_gradients(arena *memory, PyObject *const *objects, size_t count, PyObject **out);

// By the time that the engine compares shapes, thousands of tensors have left the processor's
// cache. So shapes are copied side by side, and a run of equal ones shares a copy.
static inline void copy_layout(arena *memory, DLTensor *tensor, const DLTensor *previous) {
    bool repeats = previous && previous->ndim == tensor->ndim;
    for (int d = 0; repeats && d < tensor->ndim; d++)
        repeats =
            previous->shape[d] == tensor->shape[d] && previous->strides[d] == tensor->strides[d];
    int64_t *copy = repeats ? previous->shape : ARENA_NEW(memory, int64_t, 2 * tensor->ndim);
    for (int d = 0; !repeats && d < tensor->ndim; d++) {
        copy[d] = tensor->shape[d];
        copy[tensor->ndim + d] = tensor->strides[d];
    }
    tensor->shape = copy;
    tensor->strides = copy + tensor->ndim;
}
