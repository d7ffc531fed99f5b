// Functions of the libtorch that the program has loaded, found by name.
//
// Through Python, reading a tensor, testing its lazy bits and bumping its version take 70 to 120 ns
// each. These take a few, and fields.h is quicker still for the usual tensors. They are only
// shortcuts: pytorch.c has a public way to do each, for a libtorch that lacks any of them.
#pragma once

#include "python/extension.h"

// `library` is the path of a loaded library that links libtorch. `sample` is a tensor, and
// `implementation` its `_cdata`. Gives whether the shortcuts can be used.
bool libtorch_open(const char *library, PyObject *sample, const void *implementation);
// Runs wick's CPU kernels on PyTorch's OpenMP threads, which would otherwise spin beside wick's.
void libtorch_share_threads(const char *library);

// Whether this thread has a tracer, a functorch transform, or a dispatch or function mode.
bool libtorch_may_be_watched(void);

// These take any torch.Tensor. Reading gives false for one that is not plain memory of a dtype and
// a device that wick has.
bool libtorch_read(PyObject *tensor, DLTensor *out);
bool libtorch_read_layout(PyObject *tensor, DLTensor *out); // All but its data.
bool libtorch_is_lazy(PyObject *tensor, bool is_complex);
bool libtorch_is_inference(PyObject *tensor);
bool libtorch_bump_version(PyObject *tensor); // Gives whether it has one.
