#include "python/fields.h"

#include "python/pytorch.h"
#include "support/base/numbers.h"
#include "support/base/processors.h"

enum { INLINE_RANK = 5 }; // Longer shapes are kept elsewhere.
enum { REMEMBERED_KINDS = 64, TENSORS_AHEAD = 16 };

// ---- PyTorch's objects, as far as they are read ----

typedef struct counted {
    const void *methods;
    uint64_t references;
} counted;

typedef struct storage_fields {
    counted base;
    char *data;
    const void *deleter;
} storage_fields;

typedef struct version_fields {
    counted base;
    version_count count;
} version_fields;

typedef struct autograd_fields {
    const void *methods, *name[4];
    const struct tensor_head *grad;
} autograd_fields;

// The start of a c10::TensorImpl.
typedef struct tensor_head {
    counted base;
    const storage_fields *storage;
    const autograd_fields *autograd;
    const void *extras; // Names, symbolic sizes and the like.
    version_fields *version;
} tensor_head;

// The rest of it. Some versions of PyTorch have one more word before this.
typedef struct tensor_body {
    PyObject *object;
    uint64_t rank;
    int64_t sizes[INLINE_RANK], strides[INLINE_RANK], offset, length;
    uint64_t kind; // The dtype, the device, and flags.
    uint64_t dispatch_keys;
} tensor_body;

// What libtorch said of a tensor with these bits.
typedef struct known_kind {
    uint64_t kind, dispatch_keys;
    DLDevice device;
    DLDataType dtype;
    bool is_readable, is_inference;
} known_kind;

// The interpreter's lock guards these.
static struct {
    size_t body_offset;
    const void *plain_methods; // Wrappers, as functorch's are, have others.
    const void *copy_on_write; // The deleter of memory that must be copied before a write.
    known_kind kinds[REMEMBERED_KINDS];
} known;

static const tensor_head *head_of(PyObject *tensor) {
    return *(const tensor_head **)(tensor + 1);
}

static const tensor_body *body_of(const tensor_head *head) {
    return (const tensor_body *)((const char *)head + known.body_offset);
}

// ---- Checking the layout ----

// Each check reads only through pointers that the earlier ones have vouched for.
static bool finds_body(PyObject *view) {
    const tensor_head *head = head_of(view);
    known.body_offset = sizeof *head;
    if (body_of(head)->object != view) known.body_offset += sizeof(void *);
    const tensor_body *body = body_of(head);
    DLTensor read;
    if (body->object != view || !libtorch_read(view, &read)) return false;
    if (read.shape != body->sizes || read.strides != body->strides) return false;
    // The dtype's number, a CPU, no index, and that it has a device.
    const uint64_t kind = dtypes[DTYPE_F32].scalar_type | 0x01ff000000;
    return body->rank == 2 && body->length == read.shape[0] * read.shape[1] &&
           (body->kind & 0xffffffffff) == kind;
}

static bool finds_data(PyObject *view, const void *storage) {
    const tensor_head *head = head_of(view);
    DLTensor read;
    return head->storage == storage && !head->extras && libtorch_read(view, &read) &&
           read.data == head->storage->data + body_of(head)->offset * sizeof(float);
}

static bool finds_version(PyObject *view, PyObject *negated, PyObject *other, uint32_t count) {
    const version_fields *version = head_of(view)->version;
    return version && version == head_of(negated)->version && version != head_of(other)->version &&
           version->count == count;
}

// Older versions of PyTorch hand an idle object's one reference back and forth, and do not count.
static bool finds_gradient(PyObject *view, PyObject *without) {
    const autograd_fields *autograd = head_of(view)->autograd;
    if (!autograd || head_of(without)->autograd) return false;
    PyObject *grad = PyObject_GetAttrString(view, "grad");
    if (!or_clear_error(grad)) return false;
    const bool is_found = autograd->grad == head_of(grad) && Py_REFCNT(grad) == 2;
    Py_DECREF(grad);
    return is_found;
}

bool fields_open(PyObject *samples) {
    PyObject *view, *negated, *lazy, *other_lazy;
    unsigned long long storage;
    unsigned version;
    if (!or_clear_error(PyArg_ParseTuple(samples, "OKIOOO", &view, &storage, &version, &negated,
                                         &lazy, &other_lazy)))
        return false;
    if (!finds_body(view) || !finds_data(view, (const void *)(uintptr_t)storage) ||
        !finds_version(view, negated, lazy, version) || !finds_gradient(view, lazy))
        return false;
    known.plain_methods = head_of(view)->base.methods;
    known.copy_on_write = head_of(lazy)->storage->deleter;
    return known.copy_on_write == head_of(other_lazy)->storage->deleter &&
           known.copy_on_write != head_of(view)->storage->deleter &&
           body_of(head_of(negated))->dispatch_keys != body_of(head_of(view))->dispatch_keys;
}

// ---- Reading ----

static __attribute__((noinline)) void learn_kind(PyObject *tensor, known_kind *out) {
    const tensor_body *body = body_of(head_of(tensor));
    DLTensor read = {0};
    const bool is_readable = libtorch_read_layout(tensor, &read) && read.shape == body->sizes &&
                             read.strides == body->strides && !libtorch_is_lazy(tensor, true);
    *out = (known_kind){.kind = body->kind,
                        .dispatch_keys = body->dispatch_keys,
                        .device = read.device,
                        .dtype = read.dtype,
                        .is_readable = is_readable,
                        .is_inference = libtorch_is_inference(tensor)};
}

// NULL unless the fields say all that there is to say about the tensor.
static inline const known_kind *kind_of(PyObject *tensor, const tensor_head *head) {
    if (head->base.methods != known.plain_methods || head->extras || !head->storage) return NULL;
    const tensor_body *body = body_of(head);
    if (body->rank > INLINE_RANK) return NULL;
    const uint64_t hash = hash_word(body->kind, body->dispatch_keys);
    known_kind *found = &known.kinds[(hash >> 32) % REMEMBERED_KINDS];
    if (found->kind != body->kind || found->dispatch_keys != body->dispatch_keys)
        learn_kind(tensor, found);
    return found->is_readable ? found : NULL;
}

bool fields_read_kind(PyObject *tensor, DLTensor *out) {
    const known_kind *kind = kind_of(tensor, head_of(tensor));
    if (!kind) return false;
    out->device = kind->device;
    out->dtype = kind->dtype;
    return true;
}

// What stands for an object that is no exact Tensor or Parameter, so that no loop tests for one.
static const struct {
    tensor_head head;
    void *optional_word;
    tensor_body body;
} no_tensor;

static const tensor_head **heads_of(arena *memory, PyObject *const *objects, size_t count) {
    const tensor_head **heads = ARENA_UNFILLED(memory, const tensor_head *, count);
    for (size_t i = 0; i < count; i++)
        heads[i] = torch_kind(objects[i]) == TORCH_PLAIN ? head_of(objects[i]) : &no_tensor.head;
    return heads;
}

// A tensor lies on three or four lines, and its storage is known once the first has come.
PREFETCHER look_ahead(const tensor_head *const *heads) {
    const char *far = (const char *)heads[TENSORS_AHEAD];
    __builtin_prefetch(far);
    __builtin_prefetch(far + CACHE_LINE);
    __builtin_prefetch(far + 2 * CACHE_LINE);
    __builtin_prefetch(far + sizeof(tensor_head) + sizeof(tensor_body));
    __builtin_prefetch(
        (const void *)((uintptr_t)heads[TENSORS_AHEAD / 2]->storage + sizeof(counted)));
}

// All that a tensor shares with its like.
typedef struct tensor_form {
    uint64_t kind, dispatch_keys;
    DLTensor described; // With no data.
    bool is_inference;
} tensor_form;

static inline bool has_form(const tensor_head *head, const tensor_form *form) {
    const tensor_body *body = body_of(head);
    const DLTensor *wanted = &form->described;
    if (head->base.methods != known.plain_methods || head->extras || body->kind != form->kind ||
        body->dispatch_keys != form->dispatch_keys || body->rank != (uint64_t)wanted->ndim)
        return false;
    for (int d = 0; d < wanted->ndim; d++)
        if (body->sizes[d] != wanted->shape[d] || body->strides[d] != wanted->strides[d])
            return false;
    return true;
}

// It leaves `form` as it was if the tensor is unusual or empty.
static bool take_form(arena *memory, PyObject *tensor, const tensor_head *head, tensor_form *form) {
    const known_kind *kind = kind_of(tensor, head);
    const tensor_body *body = body_of(head);
    if (!kind || body->length == 0) return false;
    DLTensor described = {.device = kind->device,
                          .ndim = (int32_t)body->rank,
                          .dtype = kind->dtype,
                          .shape = (int64_t *)body->sizes,
                          .strides = (int64_t *)body->strides};
    copy_layout(memory, &described, NULL);
    *form = (tensor_form){body->kind, body->dispatch_keys, described, kind->is_inference};
    return true;
}

static inline bool is_own_memory(const storage_fields *storage) {
    return storage && storage->data && storage->deleter != known.copy_on_write;
}

bool fields_read(arena *memory, PyObject *const *objects, size_t count, DLTensor *out,
                 version_count **out_versions) {
    const tensor_head **heads = heads_of(memory, objects, count);
    tensor_form form = {.described.ndim = -1};
    bool are_alike = true;
    for (size_t i = 0; i < count; i++) {
        if (i + TENSORS_AHEAD < count) look_ahead(&heads[i]);
        const tensor_head *head = heads[i];
        bool is_usual = has_form(head, &form);
        if (!is_usual) {
            is_usual = take_form(memory, objects[i], head, &form);
            if (i > 0 && !same_device(form.described.device, out[0].device)) are_alike = false;
        }
        out[i] = form.described;
        if (!is_usual || !is_own_memory(head->storage)) {
            out_versions[i] = NULL;
            are_alike = false;
            continue;
        }
        out[i].data = head->storage->data + body_of(head)->offset * (form.described.dtype.bits / 8);
        out_versions[i] = head->version && !form.is_inference ? &head->version->count : NULL;
    }
    return are_alike;
}

void fields_find_gradients(arena *memory, PyObject *const *objects, size_t count, PyObject **out) {
    const tensor_head **heads = heads_of(memory, objects, count);
    const autograd_fields **autograds = ARENA_UNFILLED(memory, const autograd_fields *, count);
    for (size_t i = 0; i < count; i++) autograds[i] = heads[i]->autograd;
    for (size_t i = 0; i < count; i++) heads[i] = autograds[i] ? autograds[i]->grad : NULL;
    // An undefined gradient is a tensor too, but one that never has a Python object.
    for (size_t i = 0; i < count; i++) out[i] = heads[i] ? body_of(heads[i])->object : NULL;
    for (size_t i = 0; i < count; i++) Py_XINCREF(out[i]);
}
