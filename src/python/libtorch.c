#include "python/libtorch.h"

#include "python/torch_profiler.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

// An at::Tensor, which is one pointer. A Python tensor has it just after its header.
typedef const void *const *handle;

static handle handle_of(PyObject *tensor) {
    return (handle)(tensor + 1);
}

// The aoti_ functions are PyTorch's stable C interface, and give 0 for success.
#define FUNCTIONS(X)                                                                               \
    X(int32_t, data, (handle, void **), "aoti_torch_get_data_ptr")                                 \
    X(int32_t, rank, (handle, int64_t *), "aoti_torch_get_dim")                                    \
    X(int32_t, sizes, (handle, int64_t **), "aoti_torch_get_sizes")                                \
    X(int32_t, strides, (handle, int64_t **), "aoti_torch_get_strides")                            \
    X(int32_t, dtype, (handle, int32_t *), "aoti_torch_get_dtype")                                 \
    X(int32_t, layout, (handle, int32_t *), "aoti_torch_get_layout")                               \
    X(int32_t, device_type, (handle, int32_t *), "aoti_torch_get_device_type")                     \
    X(int32_t, device_index, (handle, int32_t *), "aoti_torch_get_device_index")                   \
    X(bool, has_storage, (const void *), "_ZNK3c1010TensorImpl11has_storageEv")                    \
    X(bool, is_conj, (handle), "_ZN2at6native7is_conjERKNS_6TensorE")                              \
    X(bool, is_neg, (handle), "_ZN2at6native6is_negERKNS_6TensorE")                                \
    X(bool, is_inference, (handle), "_ZN2at6native12is_inferenceERKNS_6TensorE")                   \
    X(int64_t, dispatch_modes, (void), "_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv")           \
    X(bool, has_function_mode, (void), "_ZN2at4impl27torch_function_mode_enabledEv")               \
    X(handle, tracing_state, (void), "_ZN5torch3jit6tracer15getTracingStateEv")                    \
    X(handle, transforms, (void), "_ZN2at9functorch20getDynamicLayerStackEv")                      \
    X(void, bump_version, (handle), "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE")

// c10's numbers, which its file formats fix.
enum { LAYOUT_STRIDED = 0, DEVICE_CPU = 0, DEVICE_CUDA = 1, SCALAR_TYPES = 64 };

static struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration.
#define MEMBER(result, name, parameters, symbol) result(*name) parameters;
    FUNCTIONS(MEMBER)
#undef MEMBER
    DLDataType dtypes[SCALAR_TYPES];
} torch;

bool libtorch_open(const char *library, PyObject *sample, const void *implementation) {
    void *loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (!loaded || *handle_of(sample) != implementation) return false;
#define FIND(result, name, parameters, symbol)                                                     \
    if (!(torch.name = dlsym(loaded, symbol))) return false;
    FUNCTIONS(FIND)
#undef FIND
    torch_profiler_attach(loaded);
    for (dtype type = 0; type < DTYPE_COUNT; type++)
        torch.dtypes[dtypes[type].scalar_type] = dtype_to_dlpack(type);
    return true;
}

static bool read_kind(PyObject *tensor, DLTensor *out) {
    const handle own = handle_of(tensor);
    int32_t type, device, index = 0;
    if (torch.dtype(own, &type) || type >= SCALAR_TYPES || !torch.dtypes[type].lanes ||
        torch.device_type(own, &device) ||
        (device != DEVICE_CPU && (device != DEVICE_CUDA || torch.device_index(own, &index))))
        return false;
    out->device = (DLDevice){device == DEVICE_CPU ? kDLCPU : kDLCUDA, index};
    out->dtype = torch.dtypes[type];
    return true;
}

bool libtorch_read_layout(PyObject *tensor, DLTensor *out) {
    const handle own = handle_of(tensor);
    int32_t layout;
    int64_t rank;
    if (torch.layout(own, &layout) || layout != LAYOUT_STRIDED || !read_kind(tensor, out) ||
        torch.sizes(own, &out->shape) || torch.strides(own, &out->strides) ||
        torch.rank(own, &rank))
        return false;
    out->ndim = (int32_t)rank;
    out->byte_offset = 0;
    return true;
}

bool libtorch_read(PyObject *tensor, DLTensor *out) {
    // PyTorch would print its error for a tensor with no storage, such as a batched gradient.
    const handle own = handle_of(tensor);
    return torch.has_storage(*own) && libtorch_read_layout(tensor, out) &&
           torch.data(own, &out->data) == 0;
}

bool libtorch_is_inference(PyObject *tensor) {
    return torch.is_inference(handle_of(tensor));
}

bool libtorch_is_lazy(PyObject *tensor, bool is_complex) {
    return torch.is_neg(handle_of(tensor)) || (is_complex && torch.is_conj(handle_of(tensor)));
}

bool libtorch_may_be_watched(void) {
    // A shared_ptr starts with its pointer, and a vector with its two ends.
    const handle transforms = torch.transforms();
    return torch.dispatch_modes() > 0 || torch.has_function_mode() || *torch.tracing_state() ||
           transforms[0] != transforms[1];
}

// An inference tensor has no version, and asking for it would throw.
bool libtorch_bump_version(PyObject *tensor) {
    if (libtorch_is_inference(tensor)) return false;
    torch.bump_version(handle_of(tensor));
    return true;
}

// ---- Threads ----

static void (*run_team)(void (*member)(void *), void *context, unsigned threads, unsigned flags);

typedef struct team_job {
    void (*work)(void *context, size_t index);
    void *context;
    size_t count;
    atomic_size_t next;
} team_job;

static void take_part(void *context) {
    team_job *job = context;
    for (size_t index; (index = job->next++) < job->count;) job->work(job->context, index);
}

static void run_on_team(void *unused, void (*work)(void *, size_t), void *context, size_t count) {
    (void)unused;
    run_team(take_part, &(team_job){work, context, count, 0}, (unsigned)wick_thread_count(), 0);
}

// OpenMP's threads do not survive a fork, and its next team would wait for them for ever.
static void return_to_own_pool(void) {
    wick_set_parallel_for(NULL, NULL);
}

void libtorch_share_threads(const char *library) {
    void *loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (!loaded || !(run_team = dlsym(loaded, "GOMP_parallel"))) return;
    // First, so that the pool's own handler has released its lock when ours runs.
    wick_set_parallel_for(run_on_team, NULL);
    pthread_atfork(NULL, NULL, return_to_own_pool);
}
