// The calls of the table, from their words to the real functions.
#include "forward/host/internal.h"
#include "forward/host/nccl.h"
#include "forward/host/watcher.h"

#include <stdlib.h>

enum { BUFFER_ALIGNMENT = 128, MOST_KEPT_BYTES = 1 << 20 };

#define AS_ARGUMENT(i, name, type, passing, kind, bytes) type##_of_word(a[i])
#define INNER(library, id, name, mode, ...)                                                        \
    static int invoke_##id(void *real, const word *a) {                                            \
        return ((int (*)(EACH(AS_PARAMETER, __VA_ARGS__)))real)(EACH(AS_ARGUMENT, __VA_ARGS__));   \
    }
#define CALL(library, name, ...) INNER(library, name, name, __VA_ARGS__)
#define OWN_AS(...)
#include "forward/calls.def"

static int (*const invokers[CALL_COUNT])(void *real, const word *arguments) = {
#define INNER(library, id, ...) [CALL_##id] = invoke_##id,
#define CALL(library, name, ...) INNER(library, name, )
#define OWN_AS(...)
#include "forward/calls.def"
};

typedef struct invocation {
    host *self;
    request *asked;
    const call_traits *traits;
    word sent[MOST_ARGUMENTS], real[MOST_ARGUMENTS];
    size_t bytes[MOST_ARGUMENTS];
    void *made; // By the one argument that makes a handle.
    bool has_stream;
    CUstream stream;
    int status;
} invocation;

static host_object *first_handle(const invocation *job) {
    return find_handle(job->self, job->asked, job->sent[0], job->traits->parameters[0].kind);
}

// A pack keeps the addresses until it is executed, so its scalars are made once, and never move.
static void translate_addresses(invocation *job, word *items, size_t count) {
    host_object *pack = first_handle(job);
    for (size_t i = 0; i < count && !job->asked->in.failed; i++) {
        if (items[i] == 0 || items[i] > MOST_PACK_SCALARS) continue;
        if (!pack->scalars && count <= MOST_PACK_SCALARS &&
            (pack->scalars = calloc(count, SCALAR_BYTES)))
            pack->scalar_count = count;
        job->asked->in.failed |= items[i] > pack->scalar_count;
        items[i] = (uintptr_t)pack->scalars + (items[i] - 1) * SCALAR_BYTES;
    }
}

static word make_buffer(invocation *job, int i) {
    const parameter own = job->traits->parameters[i];
    const size_t bytes = job->bytes[i];
    const bool may_be_there = own.passing == AS_SCALAR || own.passing == AS_RESULT;
    job->asked->in.failed |= job->sent[i] > BYTES_FOLLOW && !may_be_there;
    if (job->sent[i] != BYTES_FOLLOW) return job->sent[i];
    if (fail_if(&job->asked->in, bytes > most_bytes(own.passing))) return 0;
    const uintptr_t start =
        (uintptr_t)arena_alloc(&job->self->buffers, bytes + BUFFER_ALIGNMENT, 1);
    void *buffer = (void *)((start + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT);
    if (own.passing != AS_SCRATCH) get_bytes(&job->asked->in, buffer, bytes);
    if (own.passing == AS_ADDRESSES) translate_addresses(job, buffer, bytes / sizeof(word));
    return word_of_pointer(buffer);
}

// Where the function is to put a new handle, or the whole of an object that its caller owns.
static word make_handle(invocation *job, host_object *fresh) {
    if (fresh->kind < SPARSE_LT) return word_of_pointer(&job->made);
    if (!fresh->storage) fresh->storage = malloc(OPAQUE_BYTES);
    if (fail_if(&job->asked->in, !fresh->storage)) return 0;
    job->made = memset(fresh->storage, 0, OPAQUE_BYTES);
    return word_of_pointer(job->made);
}

static word translate(invocation *job, int i) {
    const parameter own = job->traits->parameters[i];
    word value = job->sent[i];
    void *gpu = NULL;
    switch (own.passing) {
    case AS_VALUE:
    case AS_LENGTH:
    case AS_DEVICE:
    case AS_KEPT: return value;
    case AS_STREAM:
        job->has_stream = true;
        job->stream = find_stream(job->self, job->asked, value);
        return word_of_pointer(own.kind == STREAM_LIST ? (void *)&job->stream : job->stream);
    case AS_GPU: job->status = nvml_handle(job->self, value - 1, &gpu); return word_of_pointer(gpu);
    case AS_HANDLE:
    case AS_CHANGED:
    case AS_FILLED:
    case AS_GONE:
        return value ? word_of_pointer(find_handle(job->self, job->asked, value, own.kind)->real)
                     : 0;
    case AS_NEW:
    case AS_BOUND: return make_handle(job, renew_handle(job->self, job->asked, value, own.kind));
    default: return make_buffer(job, i);
    }
}

static void read_arguments(void *context) {
    invocation *job = context;
    get_bytes(&job->asked->in, job->sent, job->traits->count * sizeof(word));
    job->traits->measure(job->sent, job->bytes);
    for (int i = 0; i < job->traits->count; i++) job->real[i] = translate(job, i);
}

static void finish(invocation *job) {
    host *self = job->self;
    for (int i = 0; i < job->traits->count; i++) {
        const parameter own = job->traits->parameters[i];
        if (own.passing == AS_NEW || own.passing == AS_BOUND)
            self->handles[job->sent[i]].real = job->made;
        if (own.passing == AS_GONE && job->sent[i])
            renew_handle(self, job->asked, job->sent[i], NO_HANDLE);
        if (own.passing < AS_OUT || job->sent[i] != BYTES_FOLLOW) continue;
        void *const *result = pointer_of_word(job->real[i]);
        if (own.kind == NVML_DEVICE)
            put_u64(&job->asked->answer, number_of_gpu(self, *result));
        else if (own.passing == AS_PLACE && *result)
            put_u64(&job->asked->answer,
                    word_of_pointer(*result) - base_of_places(job->traits, job->sent) + 1);
        else
            put_bytes(&job->asked->answer, result, job->bytes[i]);
    }
}

// The guest may believe in a kernel or a plan that could not be made.
static int check_objects(invocation *job) {
    for (int i = 0; i < job->traits->count; i++) {
        const parameter own = job->traits->parameters[i];
        if ((own.passing != AS_HANDLE && own.passing != AS_CHANGED) || !job->sent[i]) continue;
        host_object *object = &job->self->handles[job->sent[i]];
        if (object->descriptor && object->descriptor->failure) return object->descriptor->failure;
        if (own.kind == COMMUNICATOR) return nccl_before_call(object->communicator, &job->real[i]);
        if (own.kind != FUNCTION) continue;
        const int status = find_kernel(job->self, object);
        if (status) return status;
        job->real[i] = word_of_pointer(object->real);
    }
    return 0;
}

// The guest may have this product's algorithm from an earlier run, and has told the program that it
// works. Given none, the library chooses one as its heuristics would today.
static int multiply_without_algorithm(invocation *job, void *real) {
    enum { ALGORITHM = 12 };
    job->real[ALGORITHM] = 0;
    return invokers[CALL_cublasLtMatmul](real, job->real);
}

// A library's work goes to the stream that its handle was last given.
static int invoke(invocation *job, call_id id, void *real) {
    const call_traits *traits = job->traits;
    const int failure = check_objects(job);
    if (failure) return failure;
    if (id == CALL_cudnnDestroy) forget_handles(&job->self->ahead);
    // The guest has heard why such an object was never made, if it had any use for it.
    const bool is_unmade = (id == CALL_unload_module || id == CALL_cudnnBackendDestroyDescriptor) &&
                           job->sent[0] && !job->real[0];
    if (is_unmade) return 0;
    host_object *handle =
        traits->parameters[0].passing == AS_HANDLE && job->sent[0] ? first_handle(job) : NULL;
    if (handle && job->has_stream && traits->mode == SENT) handle->stream = job->stream;
    CUstream stream = handle && !job->has_stream ? handle->stream : job->stream;
    const bool runs = traits->mode == RUNS || traits->mode == TRIES;
    const bool is_timed = runs && timing_begins(job->self, stream, traits->name, 0);
    own_call *instead = memory_call(id);
    int status = instead ? instead(job->self, real, job->real) : invokers[id](real, job->real);
    if (id == CALL_cublasLtMatmul && status == libraries[LIBRARY_CUBLASLT].unsupported &&
        !wants_reply(job->asked))
        status = multiply_without_algorithm(job, real);
    timing_ends(job->self, is_timed, stream, status);
    return id == CALL_backend_error ? 0 : status; // The one function that returns nothing.
}

// A program whose memory is parked can still watch the GPU, give things up, and end.
static bool is_work(call_id id) {
    return call_table[id].parameters[0].passing != AS_GONE && id != CALL_cuMemGetInfo_v2 &&
           id != CALL_cuMemUnmap && id != CALL_unreserve && id != CALL_query_stream;
}

int host_call(host *self, request *asked) {
    static void *bound[CALL_COUNT];
    const uint32_t id = get_u32(&asked->in);
    if (fail_if(&asked->in, id >= CALL_COUNT || !invokers[id])) return INVALID_VALUE;
    invocation job = {.self = self, .asked = asked, .traits = &call_table[id]};
    const library_id library = job.traits->library;
    const bool needs_context = library != LIBRARY_NVML && job.traits->mode != ONCE_EARLY;
    self->served.name = job.traits->name;
    self->served.is_of_cuda = library <= LIBRARY_CUDART;
    self->served.reports_earlier = job.traits->mode == SYNCS;
    asked->in.failed |= needs_context && !self->gpu_count;
    arena_recycle(&self->buffers, MOST_KEPT_BYTES);
    asked->in.failed |= arena_try(&self->buffers, read_arguments, &job) != WICK_OK;
    if (!is_well_formed(asked)) return INVALID_VALUE;
    request_release(asked);

    const int entered = needs_context ? enter_request(self, is_work(id)) : 0;
    if (!bound[id]) bound[id] = find_function(library, job.traits->name);
    int status = job.status  ? job.status
                 : entered   ? (self->served.is_of_cuda ? entered : libraries[library].failed)
                 : bound[id] ? invoke(&job, id, bound[id])
                             : libraries[library].unsupported;
    if (library == LIBRARY_NCCL) status = nccl_after_call(id, status);
    finish(&job);
    // The program will use this result with no synchronisation, so it must hear of a failure now.
    if (job.traits->mode == RUNS && asked->answer.length && watcher_has_failure()) {
        self->served.reports_earlier = true;
        return libraries[library].failed;
    }
    return status;
}

int host_scalars(host *self, request *asked) {
    const host_object *pack = find_handle(self, asked, get_u32(&asked->in), DNN_BACKEND);
    while (asked->in.left > 0 && !asked->in.failed) {
        const uint32_t index = get_u32(&asked->in);
        if (!fail_if(&asked->in, index >= pack->scalar_count))
            get_bytes(&asked->in, pack->scalars + index * SCALAR_BYTES, SCALAR_BYTES);
    }
    return 0;
}
