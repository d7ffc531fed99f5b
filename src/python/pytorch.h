// PyTorch's tensors, streams and threads, without linking to it. Whatever fails here gives false,
// NULL or -1, and has set an exception.
#pragma once

#include "python/fields.h"
#include "python/libtorch.h"

// For a caller that takes a failure here as a plain "no".
static inline bool or_clear_error(bool succeeded) {
    if (!succeeded) PyErr_Clear();
    return succeeded;
}

// Finds PyTorch's entry points, if the program has imported it. Gives whether it has.
int torch_connect(void);
// Exactly a Tensor or a Parameter: 1. Another subclass: 2. Anything else: 0.
enum { TORCH_PLAIN = 1, TORCH_SUBCLASS };
int torch_kind(PyObject *object);

// As fields_read, where that can be used. The rest are for torch_read.
bool torch_read_usual(arena *memory, PyObject *const *objects, size_t count, DLTensor *out,
                      version_count **out_versions);
// A new reference to each object's `.grad`. `out` starts as NULLs.
bool torch_get_gradients(arena *memory, PyObject *const *objects, size_t count, PyObject **out);

// The shape and strides are borrowed from the tensor.
bool torch_read(PyObject *tensor, DLTensor *out);
bool torch_read_kind(PyObject *tensor, DLTensor *out); // Only its dtype and device.
// Whether its memory holds the conjugate or the negative of its values.
int torch_is_lazy(PyObject *tensor, const DLTensor *read);
int torch_requires_grad(PyObject *tensor);
int torch_grad_is_enabled(void);
// False under a tracer, a dispatch or function mode, a functorch transform or forward-mode AD.
bool torch_is_unwatched(void);
int torch_is_inferring(void);
// Gives whether it has a version, which an inference tensor does not.
int torch_bump_version(PyObject *tensor);

// A function that takes a shape, strides and a torch_dtype, and gives a new tensor.
PyObject *torch_allocator(DLDevice device);
PyObject *torch_dtype(dtype type); // A borrowed reference.
// Another tensor over the same memory, which autograd does not know to be a view.
PyObject *torch_reinterpret(PyObject *tensor, PyObject *shape, PyObject *strides);
// Likewise, starting `offset` elements further on.
PyObject *torch_reinterpret_at(PyObject *tensor, PyObject *shape, PyObject *strides,
                               PyObject *offset);
// A tensor over memory that stays wick's, with at most one dimension.
PyObject *torch_borrow(const DLTensor *memory);

// Gives the current stream of a GPU, or sets the CPU's threads to PyTorch's.
bool torch_prepare(DLDevice device, wick_stream *out_stream);

PyObject *torch_refuse_if_watched(PyObject *module, PyObject *nothing);
PyObject *torch_use_shortcuts(PyObject *module, PyObject *wanted);

// lender.c. The lender takes the interpreter's lock itself. A loan that fails sets an exception.
const lender *torch_lender(DLDevice device);
// If the exception that is set is a GPU's lack of memory, makes it the one that programs catch.
void torch_name_lack_of_memory(DLDevice device);
