#include "python/pytorch.h"

#include "python/libtorch.h"

#include <stdlib.h>

// The attributes of wick._pytorch that are needed at every call.
// clang-format off
#define HOOKS(X)                                                                                   \
    X(Tensor) X(Parameter) X(exchange_api) X(dtypes) X(allocate_cpu) X(allocator_of) X(is_conj)    \
    X(is_neg) X(bump_version) X(is_grad_enabled) X(get_num_threads) X(requires_grad) X(is_watched) \
    X(forward_ad) X(dual_level) X(library) X(sample) X(sample_address) X(is_inferring) \
    X(reinterpret) X(field_samples) X(grad) X(grad_getter)
// clang-format on

static struct {
#define MEMBER(name) PyObject *name;
    HOOKS(MEMBER)
#undef MEMBER
    const DLPackExchangeAPI *exchange; // NULL until all the rest is set.
    bool has_shortcuts, uses_shortcuts, has_fields, uses_fields;
    long threads;
} torch;

static bool find_hooks(PyObject *module) {
#define FIND(name)                                                                                 \
    if (!(torch.name = PyObject_GetAttrString(module, #name))) return false;
    HOOKS(FIND)
#undef FIND
    const char *library = PyUnicode_AsUTF8AndSize(torch.library, NULL);
    const DLPackExchangeAPI *exchange =
        PyCapsule_GetPointer(torch.exchange_api, "dlpack_exchange_api");
    if (!library || !exchange) return false;
    if (exchange->header.version.major != DLPACK_MAJOR_VERSION) {
        PyErr_SetString(PyExc_ImportError, "this PyTorch has another major version of DLPack");
        return false;
    }
    torch.uses_shortcuts = torch.has_shortcuts =
        libtorch_open(library, torch.sample, PyLong_AsVoidPtr(torch.sample_address));
    torch.uses_fields = torch.has_fields = torch.has_shortcuts && fields_open(torch.field_samples);
    libtorch_share_threads(library);
    torch.exchange = exchange;
    return true;
}

int torch_connect(void) {
    if (torch.exchange) return true;
    PyObject *imported = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!imported || imported == Py_None) return false;
    PyObject *module = PyImport_ImportModule("wick._pytorch");
    // The import lets other threads run, and one of them may have got here first.
    const bool found = module && (torch.exchange || find_hooks(module));
    Py_XDECREF(module);
    return found ? true : -1;
}

PyObject *torch_use_shortcuts(PyObject *Py_UNUSED(module), PyObject *wanted) {
    if (torch_connect() < 0) return NULL;
    const long level = PyLong_AsLong(wanted);
    if (level == -1 && PyErr_Occurred()) return NULL;
    torch.uses_shortcuts = torch.has_shortcuts && level >= 1;
    torch.uses_fields = torch.has_fields && level >= 2;
    return PyLong_FromLong(torch.uses_shortcuts + torch.uses_fields);
}

int torch_kind(PyObject *object) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    if (!torch.exchange) return 0;
    if (type == torch.Tensor || type == torch.Parameter) return TORCH_PLAIN;
    return PyType_IsSubtype((PyTypeObject *)type, (PyTypeObject *)torch.Tensor) ? TORCH_SUBCLASS
                                                                                : 0;
}

bool torch_read_usual(arena *memory, PyObject *const *objects, size_t count, DLTensor *out,
                      version_count **out_versions) {
    if (torch.uses_fields) return fields_read(memory, objects, count, out, out_versions);
    for (size_t i = 0; i < count; i++) {
        out[i] = (DLTensor){0};
        out_versions[i] = NULL;
    }
    return false;
}

bool torch_read(PyObject *tensor, DLTensor *out) {
    return (torch.uses_shortcuts && libtorch_read(tensor, out)) ||
           torch.exchange->dltensor_from_py_object_no_sync(tensor, out) == 0;
}

bool torch_read_kind(PyObject *tensor, DLTensor *out) {
    const bool has_fields = torch.uses_fields && torch_kind(tensor) == TORCH_PLAIN;
    return (has_fields && fields_read_kind(tensor, out)) || torch_read(tensor, out);
}

static int truth_of(PyObject *answer) {
    const int truth = answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    return truth;
}

int torch_is_lazy(PyObject *tensor, const DLTensor *read) {
    const bool is_complex = read->dtype.code == kDLComplex;
    if (torch.uses_shortcuts) return libtorch_is_lazy(tensor, is_complex);
    const int is_conj =
        is_complex ? truth_of(PyObject_CallFunctionObjArgs(torch.is_conj, tensor, NULL)) : false;
    return is_conj ? is_conj : truth_of(PyObject_CallFunctionObjArgs(torch.is_neg, tensor, NULL));
}

int torch_requires_grad(PyObject *tensor) {
    return truth_of(PyObject_GetAttr(tensor, torch.requires_grad));
}

int torch_grad_is_enabled(void) {
    return torch.exchange ? truth_of(PyObject_CallNoArgs(torch.is_grad_enabled)) : false;
}

static int is_under_a_watcher(void) {
    if (torch.uses_shortcuts && !libtorch_may_be_watched()) return false;
    return truth_of(PyObject_CallNoArgs(torch.is_watched));
}

bool torch_is_unwatched(void) {
    if (!torch.exchange) return true;
    PyObject *level = PyObject_GetAttr(torch.forward_ad, torch.dual_level);
    int is_watched = level ? PyLong_AsLong(level) >= 0 : -1;
    Py_XDECREF(level);
    if (!is_watched) is_watched = is_under_a_watcher();
    if (is_watched > 0)
        PyErr_SetString(
            CannotFuse,
            "PyTorch is tracing or transforming the call, so it must see each operator");
    return !is_watched;
}

static bool has_own_grad_getter(PyObject *type) {
    PyObject *found = PyObject_GetAttr(type, torch.grad);
    Py_XDECREF(found);
    return or_clear_error(found) && found == torch.grad_getter;
}

bool torch_get_gradients(arena *memory, PyObject *const *objects, size_t count, PyObject **out) {
    // A mode sees each `.grad`, and may answer for it. So may a program that has patched the class.
    const int is_watched = is_under_a_watcher();
    if (is_watched < 0) return false;
    if (torch.uses_fields && !is_watched && has_own_grad_getter(torch.Tensor) &&
        has_own_grad_getter(torch.Parameter))
        fields_find_gradients(memory, objects, count, out);
    for (size_t i = 0; i < count; i++) {
        if (!out[i]) out[i] = PyObject_GetAttr(objects[i], torch.grad);
        if (!out[i]) return false;
    }
    return true;
}

PyObject *torch_refuse_if_watched(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return torch_connect() >= 0 && torch_is_unwatched() ? Py_NewRef(Py_None) : NULL;
}

int torch_is_inferring(void) {
    return truth_of(PyObject_CallNoArgs(torch.is_inferring));
}

int torch_bump_version(PyObject *tensor) {
    if (torch.uses_shortcuts) return libtorch_bump_version(tensor);
    return truth_of(PyObject_CallFunctionObjArgs(torch.bump_version, tensor, NULL));
}

PyObject *torch_allocator(DLDevice device) {
    return device.device_type == kDLCPU
               ? Py_NewRef(torch.allocate_cpu)
               : PyObject_CallFunction(torch.allocator_of, "i", device.device_id);
}

PyObject *torch_reinterpret(PyObject *tensor, PyObject *shape, PyObject *strides) {
    return PyObject_CallFunctionObjArgs(torch.reinterpret, tensor, shape, strides, NULL);
}

PyObject *torch_reinterpret_at(PyObject *tensor, PyObject *shape, PyObject *strides,
                               PyObject *offset) {
    return PyObject_CallFunctionObjArgs(torch.reinterpret, tensor, shape, strides, offset, NULL);
}

PyObject *torch_dtype(dtype type) {
    return PyTuple_GetItem(torch.dtypes, type);
}

typedef struct exported_tensor {
    DLManagedTensorVersioned managed;
    int64_t length, stride;
} exported_tensor;

static void free_export(DLManagedTensorVersioned *managed) {
    free(managed);
}

PyObject *torch_borrow(const DLTensor *memory) {
    exported_tensor *lent = malloc(sizeof *lent);
    if (!lent) return PyErr_NoMemory();
    *lent = (exported_tensor){{.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                               .deleter = free_export,
                               .dl_tensor = *memory},
                              memory->ndim ? memory->shape[0] : 1,
                              1};
    lent->managed.dl_tensor.shape = &lent->length;
    lent->managed.dl_tensor.strides = &lent->stride;
    void *tensor = NULL;
    return torch.exchange->managed_tensor_to_py_object_no_sync(&lent->managed, &tensor) == 0
               ? tensor
               : NULL;
}

bool torch_prepare(DLDevice device, wick_stream *out_stream) {
    *out_stream = NULL;
    if (!torch.exchange) return true;
    if (device.device_type != kDLCPU)
        return torch.exchange->current_work_stream(device.device_type, device.device_id,
                                                   out_stream) == 0;
    PyObject *answer = PyObject_CallNoArgs(torch.get_num_threads);
    if (!answer) return false;
    const long threads = PyLong_AsLong(answer);
    Py_DECREF(answer);
    if (threads != torch.threads) wick_set_thread_count(threads);
    torch.threads = threads;
    return true;
}
