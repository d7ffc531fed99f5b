#include "forward/guest/calls.h"

#include "forward/guest/addresses.h"
#include "forward/guest/answers.h"
#include "forward/guest/callbacks.h"
#include "forward/guest/cublaslt.h"
#include "forward/guest/devices.h"
#include "forward/guest/environment.h"
#include "forward/guest/memory.h"
#include "forward/guest/mirrors.h"
#include "forward/guest/nccl.h"
#include "forward/guest/streams.h"

#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SMALLEST_PAGE = 4096, LARGEST_ALIGNMENT = 256 };

// A call on its way to the worker.
typedef struct outgoing_call {
    call_id id;
    const call_traits *traits;
    const word *given;            // The program's arguments.
    word sent[MOST_ARGUMENTS];    // With numbers for handles, and BYTES_FOLLOW for buffers.
    size_t bytes[MOST_ARGUMENTS]; // Of each buffer.
    object *objects[MOST_ARGUMENTS];
    int device;
    bool has_results, changes_objects, has_pinned;
    digest key;      // Of all that its answer depends on.
    bool is_lasting; // The key would be the same in another run.
    answers *known;  // Where its answer is kept.
} outgoing_call;

void read_scalar(const void *number, char out[SCALAR_BYTES]) {
    const size_t near = SMALLEST_PAGE - (uintptr_t)number % SMALLEST_PAGE;
    if (near < SCALAR_BYTES) { // The system can try the next page with no risk of a fault.
        memset(out, 0, SCALAR_BYTES);
        memcpy(out, number, near);
        const struct iovec to = {out + near, SCALAR_BYTES - near},
                           from = {(char *)number + near, to.iov_len};
        if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) >= 0 || errno == EFAULT) return;
    }
    memcpy(out, number, SCALAR_BYTES);
}

static bool is_of_cuda(const call_traits *traits) {
    return traits->library <= LIBRARY_CUDART;
}

// ---- Arguments. None of this tells the worker anything, so it may still refuse the call. ----

static bool has_bytes(const outgoing_call *call, int i) {
    return call->traits->parameters[i].passing >= AS_IN && call->sent[i] == BYTES_FOLLOW;
}

static bool is_scalar(passing how) {
    return how == AS_SCALAR || how == AS_RESULT;
}

// The descriptor of a cublasLtMatmul, or NULL for any other call. It is an earlier argument than
// alpha and beta, so it has been found by the time that they are checked.
static const object *operation_of(const outgoing_call *call) {
    return call->id == CALL_cublasLtMatmul ? call->objects[1] : NULL;
}

// Pinned memory serves either pointer mode, so its address does not tell who reads it.
static bool is_for_the_gpu(const outgoing_call *call, int i) {
    enum { LT_ALPHA = 2 };
    if (operation_of(call)) return lt_takes_device_scalar(operation_of(call), i != LT_ALPHA);
    const object *handle = call->objects[0];
    return handle && (handle->kind == BLAS || handle->kind == SPARSE) &&
           handle->slots[POINTER_MODE_SLOT] == POINTERS_ON_DEVICE;
}

static int check_buffer(outgoing_call *call, int i) {
    const parameter own = call->traits->parameters[i];
    const void *items = pointer_of_word(call->given[i]);
    if (!items || (is_scalar(own.passing) && is_on_device(items))) return 0;
    if (call->bytes[i] > most_bytes(own.passing)) return INVALID_VALUE;
    if (is_scalar(own.passing) && is_for_the_gpu(call, i) && is_in_pinned_memory(items)) {
        call->has_pinned = true;
        return 0;
    }
    call->sent[i] = BYTES_FOLLOW;
    call->has_results |= own.passing >= AS_OUT;
    return 0;
}

static int check_argument(outgoing_call *call, int i) {
    const parameter own = call->traits->parameters[i];
    void *given = pointer_of_word(call->given[i]);
    object **found = &call->objects[i];
    call->sent[i] = call->given[i];
    *found = NULL;
    switch (own.passing) {
    case AS_VALUE:
    case AS_LENGTH:
    case AS_GPU: return 0;
    case AS_DEVICE: call->has_pinned |= is_in_pinned_memory(given); return 0;
    case AS_KEPT:
        return is_in_pinned_memory(given) ? refuse_pinned(call->traits->name, "to keep") : 0;
    case AS_NEW: call->changes_objects = true; return given ? 0 : INVALID_VALUE;
    case AS_STREAM:
        PASS(stream_at(given, found));
        call->device = device_of(*found);
        break;
    case AS_HANDLE:
    case AS_CHANGED:
    case AS_FILLED:
    case AS_BOUND:
    case AS_GONE:
        if (given && !(*found = object_at(given, own.kind))) return INVALID_HANDLE;
        if (given && own.kind <= FUNCTION && call->device < 0) call->device = (*found)->device;
        call->changes_objects |= own.passing == AS_CHANGED || own.passing == AS_FILLED;
        // A call that does any work has its library's handle first.
        call->has_pinned |= i > 0 && given && (*found)->held;
        break;
    default: return check_buffer(call, i);
    }
    call->sent[i] = number_of(*found);
    return 0;
}

static bool makes_library_handle(const call_traits *traits) {
    return !is_of_cuda(traits) && traits->mode == WAITS && traits->parameters[0].passing == AS_NEW;
}

// Gives a status of CUDA's.
static int prepare(outgoing_call *call) {
    const call_traits *traits = call->traits;
    const bool is_early = traits->mode == ONCE_EARLY || traits->library == LIBRARY_NVML;
    // As natively, a library's descriptors go on working after a kernel's fault.
    PASS(is_of_cuda(traits) ? (is_early ? guest_start() : guest_enter())
         : is_early         ? guest_connect()
                            : guest_start());
    if (makes_library_handle(traits)) PASS(share_environment());
    traits->measure(call->given, call->bytes);
    call->device = is_early ? 0 : -1;
    for (int i = 0; i < traits->count; i++) PASS(check_argument(call, i));
    if (call->device < 0) call->device = device_of(NULL);
    for (int i = 0; i < traits->count; i++) {
        if (traits->parameters[i].passing != AS_NEW) continue;
        if (!(call->objects[i] = object_create(traits->parameters[i].kind, call->device)))
            return OUT_OF_MEMORY;
        call->sent[i] = number_of(call->objects[i]);
    }
    return 0;
}

// ---- Digests ----

word alignment_of(word address) {
    return address ? (address | LARGEST_ALIGNMENT) & -(address | LARGEST_ALIGNMENT) : 0;
}

// A call that TRIES is remembered only as having succeeded, which alpha and beta cannot change.
static digest digest_buffer(const outgoing_call *call, int i) {
    const void *given = pointer_of_word(call->given[i]);
    const passing how = call->traits->parameters[i].passing;
    if (how >= AS_SCRATCH || (how == AS_SCALAR && call->traits->mode == TRIES))
        return (digest){BYTES_FOLLOW, BYTES_FOLLOW};
    if (how != AS_SCALAR) return digest_of(given, call->bytes[i]);
    char scalar[SCALAR_BYTES];
    read_scalar(given, scalar);
    return digest_of(scalar, sizeof scalar);
}

// An object counts by its contents, and memory on the GPU by its alignment. The exception is an
// address that the answer itself holds.
static digest digest_argument(const outgoing_call *call, int i) {
    const passing how = call->traits->parameters[i].passing;
    if (how == AS_NEW)
        return makes_library_handle(call->traits) ? environment_digest() : (digest){0};
    if (how == AS_FILLED) return (digest){call->objects[i] != NULL, 0};
    if (call->objects[i]) return call->objects[i]->digest;
    if (has_bytes(call, i)) return digest_buffer(call, i);
    const bool is_there =
        how == AS_DEVICE || is_scalar(how) || (how == AS_KEPT && !call->has_results);
    return (digest){is_there ? alignment_of(call->sent[i]) : call->sent[i], 0};
}

static digest digest_call(const outgoing_call *call) {
    digest parts[1 + MOST_ARGUMENTS];
    // The choice between cache and shared memory sways the occupancy of every kernel.
    const uint64_t choice = is_of_cuda(call->traits) ? cache_choice_of(call->device) : 0;
    parts[0] = (digest){call->id, choice << 32 | call->device};
    for (int i = 0; i < call->traits->count; i++) parts[1 + i] = digest_argument(call, i);
    return digest_of(parts, (1 + call->traits->count) * sizeof *parts);
}

static bool has_lasting_key(const outgoing_call *call) {
    for (int i = 0; i < call->traits->count; i++) {
        const passing how = call->traits->parameters[i].passing;
        if (how == AS_KEPT && call->has_results) return false;
        if (how == AS_NEW || how == AS_FILLED) continue;
        if (call->objects[i] && !call->objects[i]->is_lasting) return false;
    }
    return true;
}

// A worker has no fingerprint until CUDA has started.
static answers *answers_for(const outgoing_call *call) {
    if (call->traits->mode == TRIES && is_nearly_full(call->device)) return unsaved_answers();
    const bool may_be_saved = call->is_lasting && call->traits->mode != ONCE_EARLY;
    return may_be_saved ? saved_answers(call->traits->library) : unsaved_answers();
}

// ---- Sending ----

static void put_buffer(text *out, const outgoing_call *call, int i) {
    const parameter own = call->traits->parameters[i];
    const void *given = pointer_of_word(call->given[i]);
    char scalar[SCALAR_BYTES];
    if (own.passing == AS_SCALAR) {
        read_scalar(given, scalar);
        put_bytes(out, scalar, sizeof scalar);
    } else if (own.passing != AS_SCRATCH) {
        put_bytes(out, given, call->bytes[i]);
    }
}

static void put_call(text *out, const outgoing_call *call) {
    put_u32(out, call->id);
    put_bytes(out, call->sent, call->traits->count * sizeof(word));
    for (int i = 0; i < call->traits->count; i++)
        if (has_bytes(call, i)) put_buffer(out, call, i);
}

static int take_results(void *context, decoder in) {
    const outgoing_call *call = context;
    for (int i = 0; i < call->traits->count; i++) {
        const passing how = call->traits->parameters[i].passing;
        if (!has_bytes(call, i) || how < AS_OUT) continue;
        void *result = pointer_of_word(call->given[i]);
        get_bytes(&in, result, call->bytes[i]);
        if (how == AS_PLACE && *(word *)result)
            *(word *)result += base_of_places(call->traits, call->given) - 1;
    }
    return 0;
}

static int take_and_remember(void *context, decoder in) {
    const outgoing_call *call = context;
    remember_answer(call->known, call->key, in);
    return take_results(context, in);
}

static int send_call(const outgoing_call *call) {
    put_call(begin_message(FORWARD_CALL, call->device), call);
    return send_message(NULL, 0);
}

// Gives a remembered answer, or else sends the call and waits if it must.
static int perform(outgoing_call *call) {
    const call_mode mode = call->traits->mode;
    const bool is_once = mode == ONCE || mode == ONCE_EARLY || mode == TRIES;
    if (is_once || call->changes_objects) {
        call->key = digest_call(call);
        call->is_lasting = has_lasting_key(call);
    }
    if (is_once) call->known = answers_for(call);
    // The worker's objects must change too, even if the answer is known.
    if (is_once && recall_answer(call->known, call->key, take_results, call))
        return call->changes_objects || mode == TRIES ? send_call(call) : 0;
    if ((mode == SENT || mode == RUNS) && !call->has_results) return send_call(call);
    put_call(begin_question(FORWARD_CALL, call->device), call);
    return ask_question(is_once ? take_and_remember : take_results, call);
}

static void update_objects(const outgoing_call *call, bool succeeded) {
    for (int i = 0; i < call->traits->count; i++) {
        const passing how = call->traits->parameters[i].passing;
        object *own = call->objects[i];
        if (own && succeeded && (how == AS_NEW || how == AS_CHANGED || how == AS_FILLED)) {
            own->digest = digest_of((digest[]){call->key, {i, 0}}, 2 * sizeof(digest));
            own->is_lasting = call->is_lasting;
        }
        if (how == AS_NEW && succeeded) *(void **)pointer_of_word(call->given[i]) = own;
        if (own && (how == AS_GONE || (how == AS_NEW && !succeeded))) {
            mirrors_drop(own);
            object_release(own);
        }
    }
}

// ---- Pinned memory ----

// A library's work goes to the stream among its arguments, or else to its handle's.
static int stream_of(const outgoing_call *call, object **out) {
    for (int i = 0; i < call->traits->count; i++)
        if (call->traits->parameters[i].passing == AS_STREAM)
            return stream_at(call->objects[i], out);
    const object *handle = call->objects[0];
    return stream_at(handle ? pointer_of_word(handle->slots[STREAM_SLOT]) : NULL, out);
}

static bool is_pinned_at(const outgoing_call *call, int i) {
    const passing how = call->traits->parameters[i].passing;
    return (how == AS_DEVICE || is_scalar(how)) && !has_bytes(call, i) &&
           is_in_pinned_memory(pointer_of_word(call->sent[i]));
}

static int mirror_for_descriptor(outgoing_call *call) {
    for (int i = 0; i < call->traits->count; i++)
        if (is_pinned_at(call, i))
            PASS(mirror_held(call->objects[0], &call->sent[i], call->traits->name));
    return 0;
}

// Whole blocks are copied first, since a scalar that lies in one of them must use that copy.
static int mirror_for_work(outgoing_call *call, object *stream, mirrors *made) {
    const call_traits *traits = call->traits;
    const bool has_vectors = operation_of(call) && lt_takes_vectors(operation_of(call));
    for (int i = 0; i < traits->count; i++)
        if (call->objects[i]) PASS(mirrors_borrow(made, call->objects[i], traits->name));
    for (int i = 0; i < traits->count; i++)
        if (is_pinned_at(call, i) && (has_vectors || traits->parameters[i].passing == AS_DEVICE))
            PASS(mirror_block(made, device_of(stream), &call->sent[i], traits->name));
    for (int i = 0; i < traits->count; i++) {
        const mirror_kind kind =
            traits->parameters[i].passing == AS_RESULT ? SCALAR_WRITTEN : SCALAR_READ;
        if (is_pinned_at(call, i))
            PASS(mirror_scalar(made, device_of(stream), &call->sent[i], call->bytes[i], kind));
    }
    return mirrors_fill(made, stream, traits->name);
}

int status_in(library_id id, int status) {
    const library_traits *library = &libraries[id];
    if (!status || id <= LIBRARY_CUDART) return status;
    if (status == NOT_SUPPORTED) return library->unsupported;
    return status == INVALID_VALUE || status == INVALID_HANDLE ? library->invalid : library->failed;
}

static int perform_with_mirrors(outgoing_call *call) {
    const library_id library = call->traits->library;
    if (call->traits->mode == ONCE) return perform(call); // Such a question reads no memory.
    if (call->changes_objects) {
        PASS(status_in(library, mirror_for_descriptor(call)));
        return perform(call);
    }
    object *stream;
    PASS(status_in(library, stream_of(call, &stream)));
    mirrors made = {0};
    int status = status_in(library, mirror_for_work(call, stream, &made));
    if (!status) status = perform(call);
    // The guest does not know the stream of one of cuFFT's plans.
    if (!status && library == LIBRARY_CUFFT) status = status_in(library, device_synchronize(NULL));
    const int fetched = mirrors_finish(&made, stream, status);
    return status ? status : status_in(library, fetched);
}

// ---- Whole calls ----

// Natively, work with a result for the host waits for its stream. Unloading a module and destroying
// a library's handle wait for the whole GPU.
static bool waits_for_the_gpu(const outgoing_call *call) {
    const parameter first = call->traits->parameters[0];
    if (first.passing == AS_GONE)
        return first.kind == MODULE || first.kind == BLAS || first.kind == DNN ||
               first.kind == SOLVER || first.kind == SPARSE;
    return call->has_results &&
           (call->traits->mode == RUNS || (call->traits->mode == WAITS && first.kind == SPARSE));
}

// The guest does not know the stream of one of cuFFT's plans.
static int await_callbacks_of(const outgoing_call *call) {
    const call_traits *traits = call->traits;
    if (traits->library == LIBRARY_CUFFT) return await_callbacks(NULL, true);
    const bool is_work = traits->mode == RUNS || traits->mode == TRIES;
    return is_work && !is_of_cuda(traits) ? stream_of(call, &(object *){NULL}) : 0;
}

int make_call(call_id id, const word *arguments) {
    outgoing_call call; // Its arrays are filled as far as they are used.
    call.id = id;
    call.traits = &call_table[id];
    call.given = arguments;
    call.has_results = call.changes_objects = call.has_pinned = false;
    const int refusal = prepare(&call);
    if (refusal) return status_in(call.traits->library, refusal);
    if (are_callbacks_due) PASS(status_in(call.traits->library, await_callbacks_of(&call)));
    const int status = call.has_pinned ? perform_with_mirrors(&call) : perform(&call);
    update_objects(&call, status == 0);
    if (!status && waits_for_the_gpu(&call)) return status_in(call.traits->library, catch_up());
    return status == DEVICE_UNAVAILABLE ? libraries[call.traits->library].failed : status;
}

int forward_call(call_id id, const word *arguments) {
    return call_table[id].library == LIBRARY_NCCL ? group_call(id, arguments)
                                                  : make_call(id, arguments);
}

// ---- The state of a library's handle ----

int store_slot(int status, void *handle, int slot, const void *value, size_t size) {
    if (!status && handle) memcpy(&((object *)handle)->slots[slot], value, size);
    return status;
}

int load_slot(library_id library, const void *handle, handle_kind kind, int slot, void *out,
              size_t size) {
    const object *own = object_at(handle, kind);
    if (!own || !out) return libraries[library].invalid;
    memcpy(out, &own->slots[slot], size);
    return 0;
}
