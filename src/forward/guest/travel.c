#include "forward/guest/travel.h"

#include "forward/guest/addresses.h"
#include "forward/guest/answers.h"
#include "forward/guest/devices.h"
#include "forward/guest/environment.h"
#include "forward/guest/mirrors.h"
#include "forward/guest/products.h"
#include "forward/guest/streams.h"

#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SMALLEST_PAGE = 4096, TELLING_ALIGNMENT = 256 };

typedef struct journey {
    call_id id;
    const call_traits *row;
    const word *given;
    word sent[MOST_ARGUMENTS];
    size_t bytes[MOST_ARGUMENTS];
    object *objects[MOST_ARGUMENTS];
    int device;
    bool must_wait, has_results, changes_objects, has_pinned;
    digest key;
} journey;

void read_scalar(const void *number, char out[SCALAR_BYTES]) {
    const size_t near = SMALLEST_PAGE - (uintptr_t)number % SMALLEST_PAGE;
    if (near >= SCALAR_BYTES) return (void)memcpy(out, number, SCALAR_BYTES);
    memset(out, 0, SCALAR_BYTES), memcpy(out, number, near);
    const struct iovec to = {out + near, SCALAR_BYTES - near},
                       from = {(char *)number + near, to.iov_len};
    if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 && errno != EFAULT)
        memcpy(out, number, SCALAR_BYTES);
}

static bool is_of_cuda(const call_traits *row) {
    return row->library <= LIBRARY_CUDART;
}

// ---- Arguments. None of this tells the worker anything, so it may still refuse the call. ----

static bool has_bytes(const journey *trip, int i) {
    return trip->row->parameters[i].passage >= AS_IN && trip->sent[i] == BYTES_FOLLOW;
}

static bool is_number(passage way) {
    return way == AS_SCALAR || way == AS_RESULT;
}

// Of a product of cuBLASLt's, or NULL. Its handles come before its numbers.
static const object *operation_of(const journey *trip) {
    return trip->id == CALL_cublasLtMatmul ? trip->objects[1] : NULL;
}

// Pinned memory serves either pointer mode, so its address does not tell who reads it.
static bool is_for_the_gpu(const journey *trip, int i) {
    enum { LT_ALPHA = 2 };
    if (operation_of(trip)) return lt_takes_device_scalar(operation_of(trip), i != LT_ALPHA);
    const object *handle = trip->objects[0];
    return handle && (handle->kind == BLAS || handle->kind == SPARSE) &&
           handle->slots[POINTER_MODE_SLOT] == POINTERS_ON_DEVICE;
}

static int check_buffer(journey *trip, int i) {
    const parameter own = trip->row->parameters[i];
    void *const *items = pointer_of_word(trip->given[i]);
    if (!items || (is_number(own.passage) && is_on_device(items))) return 0;
    if (trip->bytes[i] > most_bytes(own.passage)) return INVALID_VALUE;
    if (is_number(own.passage) && is_for_the_gpu(trip, i) && is_in_pinned_memory(items))
        return trip->has_pinned = true, 0;
    trip->sent[i] = BYTES_FOLLOW;
    trip->has_results |= own.passage >= AS_OUT;
    for (size_t item = 0; own.passage == AS_HANDLES && item < trip->bytes[i] / sizeof *items;
         item++)
        if (items[item] && !object_at(items[item], own.kind)) return INVALID_HANDLE;
    return 0;
}

static int check_argument(journey *trip, int i) {
    const parameter own = trip->row->parameters[i];
    void *given = pointer_of_word(trip->given[i]);
    object **found = &trip->objects[i];
    trip->sent[i] = trip->given[i], *found = NULL;
    switch (own.passage) {
    case AS_VALUE:
    case AS_GPU: return 0;
    case AS_DEVICE: return trip->has_pinned |= is_in_pinned_memory(given), 0;
    case AS_KEPT: return is_in_pinned_memory(given) ? refuse_pinned(trip->row->name, "to keep") : 0;
    case AS_NEW: return trip->changes_objects = true, given ? 0 : INVALID_VALUE;
    case AS_STREAM:
        PASS(stream_at(given, found));
        trip->device = device_of(*found);
        break;
    case AS_HANDLE:
    case AS_CHANGED:
    case AS_BOUND:
    case AS_GONE:
        if (given && !(*found = object_at(given, own.kind))) return INVALID_HANDLE;
        if (given && own.kind <= FUNCTION && trip->device < 0) trip->device = (*found)->device;
        trip->changes_objects |= own.passage == AS_CHANGED;
        // A call that does any work has its library's handle first.
        trip->has_pinned |= i > 0 && given && (*found)->held;
        break;
    default: return check_buffer(trip, i);
    }
    trip->sent[i] = number_of(*found);
    return 0;
}

static bool makes_library_handle(const call_traits *row) {
    return !is_of_cuda(row) && row->manner == WAITS && row->parameters[0].passage == AS_NEW;
}

// Gives a status of CUDA's.
static int prepare(journey *trip) {
    const call_traits *row = trip->row;
    const bool is_early = row->manner == ONCE_EARLY || row->library == LIBRARY_NVML;
    // As natively, a library's descriptors go on working after a kernel's fault.
    PASS(is_of_cuda(row) ? (is_early ? guest_start() : guest_enter())
         : is_early      ? guest_link()
                         : guest_start());
    if (makes_library_handle(row)) PASS(share_environment());
    row->measure(trip->given, trip->bytes);
    trip->device = is_early ? 0 : -1;
    for (int i = 0; i < row->count; i++) PASS(check_argument(trip, i));
    if (trip->device < 0) trip->device = device_of(NULL);
    for (int i = 0; i < row->count; i++) {
        if (row->parameters[i].passage != AS_NEW) continue;
        if (!(trip->objects[i] = object_create(row->parameters[i].kind, trip->device)))
            return OUT_OF_MEMORY;
        trip->sent[i] = number_of(trip->objects[i]);
    }
    return 0;
}

// ---- Digests ----

word alignment_of(word address) {
    return address ? (address | TELLING_ALIGNMENT) & -(address | TELLING_ALIGNMENT) : 0;
}

// Whether a product is refused does not depend on its scalars.
static digest digest_buffer(const journey *trip, int i) {
    const void *given = pointer_of_word(trip->given[i]);
    const passage way = trip->row->parameters[i].passage;
    if (way >= AS_SCRATCH || (way == AS_SCALAR && trip->row->manner == TRIES))
        return (digest){BYTES_FOLLOW, BYTES_FOLLOW};
    if (way != AS_SCALAR) return digest_of(given, trip->bytes[i]);
    char scalar[SCALAR_BYTES];
    read_scalar(given, scalar);
    return digest_of(scalar, sizeof scalar);
}

// An object counts by its contents, and memory on the GPU by its alignment. The exception is an
// address that the answer itself holds.
static digest digest_argument(const journey *trip, int i) {
    const passage way = trip->row->parameters[i].passage;
    if (way == AS_NEW) return makes_library_handle(trip->row) ? environment_digest() : (digest){0};
    if (trip->objects[i]) return trip->objects[i]->digest;
    if (has_bytes(trip, i)) return digest_buffer(trip, i);
    const bool is_there =
        way == AS_DEVICE || is_number(way) || (way == AS_KEPT && !trip->has_results);
    return (digest){is_there ? alignment_of(trip->sent[i]) : trip->sent[i], 0};
}

static digest digest_call(const journey *trip) {
    digest parts[1 + MOST_ARGUMENTS];
    parts[0] = (digest){trip->id, trip->device};
    for (int i = 0; i < trip->row->count; i++) parts[1 + i] = digest_argument(trip, i);
    return digest_of(parts, (1 + trip->row->count) * sizeof *parts);
}

// ---- There and back ----

static void put_buffer(text *out, const journey *trip, int i) {
    const parameter own = trip->row->parameters[i];
    void *const *given = pointer_of_word(trip->given[i]);
    char scalar[SCALAR_BYTES];
    if (own.passage == AS_SCALAR) {
        read_scalar(given, scalar), put_bytes(out, scalar, sizeof scalar);
    } else if (own.passage == AS_HANDLES) {
        for (size_t item = 0; item < trip->bytes[i] / sizeof *given; item++)
            put_u64(out, number_of(given[item]));
    } else if (own.passage != AS_SCRATCH) {
        put_bytes(out, given, trip->bytes[i]);
    }
}

static void put_call(text *out, const journey *trip) {
    put_u32(out, trip->id);
    put_bytes(out, trip->sent, trip->row->count * sizeof(word));
    for (int i = 0; i < trip->row->count; i++)
        if (has_bytes(trip, i)) put_buffer(out, trip, i);
}

static void take_results(void *context, decoder in) {
    const journey *trip = context;
    for (int i = 0; i < trip->row->count; i++)
        if (has_bytes(trip, i) && trip->row->parameters[i].passage >= AS_OUT)
            get_bytes(&in, pointer_of_word(trip->given[i]), trip->bytes[i]);
}

static int send_call(const journey *trip) {
    put_call(begin_message(FORWARD_CALL, trip->device), trip);
    return send_message(NULL, 0);
}

static int ask_call(journey *trip, bool remembers) {
    text answer = {0};
    put_call(begin_question(FORWARD_CALL, trip->device), trip);
    const int status = ask_question(&answer);
    if (!status) take_results(trip, fields_of(&answer));
    if (!status && remembers) remember_answer(trip->key, &answer);
    text_release(&answer);
    return status;
}

static int go(journey *trip) {
    const manner way = trip->row->manner;
    const bool is_once = way == ONCE || way == ONCE_EARLY || way == TRIES;
    if (is_once || trip->changes_objects) trip->key = digest_call(trip);
    // The worker's objects must change too, even if the answer is known.
    if (is_once && recall_answer(trip->key, take_results, trip))
        return trip->changes_objects || way == TRIES ? send_call(trip) : 0;
    const bool waits = (way != SENT && way != RUNS) || trip->must_wait || trip->has_results;
    return waits ? ask_call(trip, is_once) : send_call(trip);
}

static void settle_objects(const journey *trip, bool succeeded) {
    for (int i = 0; i < trip->row->count; i++) {
        const passage way = trip->row->parameters[i].passage;
        object *own = trip->objects[i];
        if (own && succeeded && (way == AS_NEW || way == AS_CHANGED))
            own->digest = digest_of((digest[]){trip->key, {i, 0}}, 2 * sizeof(digest));
        if (way == AS_NEW && succeeded) *(void **)pointer_of_word(trip->given[i]) = own;
        if (own && (way == AS_GONE || (way == AS_NEW && !succeeded))) {
            mirrors_drop(own);
            object_release(own);
        }
    }
}

// ---- Pinned memory ----

// A library's work goes to the stream among its arguments, or else to its handle's.
static int stream_of(const journey *trip, object **out) {
    for (int i = 0; i < trip->row->count; i++)
        if (trip->row->parameters[i].passage == AS_STREAM) return *out = trip->objects[i], 0;
    const object *handle = trip->objects[0];
    return stream_at(handle ? pointer_of_word(handle->slots[STREAM_SLOT]) : NULL, out);
}

static bool is_pinned_at(const journey *trip, int i) {
    const passage way = trip->row->parameters[i].passage;
    return (way == AS_DEVICE || is_number(way)) && !has_bytes(trip, i) &&
           is_in_pinned_memory(pointer_of_word(trip->sent[i]));
}

static int mirror_for_descriptor(journey *trip) {
    for (int i = 0; i < trip->row->count; i++)
        if (is_pinned_at(trip, i))
            PASS(mirror_held(trip->objects[0], &trip->sent[i], trip->row->name));
    return 0;
}

// Blocks come first, since a number may lie in one.
static int mirror_for_work(journey *trip, object *stream, mirrors *made) {
    const call_traits *row = trip->row;
    const bool has_vectors = operation_of(trip) && lt_takes_vectors(operation_of(trip));
    for (int i = 0; i < row->count; i++)
        if (trip->objects[i]) PASS(mirrors_borrow(made, trip->objects[i], row->name));
    for (int i = 0; i < row->count; i++)
        if (is_pinned_at(trip, i) && (has_vectors || row->parameters[i].passage == AS_DEVICE))
            PASS(mirror_block(made, device_of(stream), &trip->sent[i], row->name));
    for (int i = 0; i < row->count; i++) {
        const mirror_kind kind =
            row->parameters[i].passage == AS_RESULT ? NUMBER_WRITTEN : NUMBER_READ;
        if (is_pinned_at(trip, i))
            PASS(mirror_number(made, device_of(stream), &trip->sent[i], trip->bytes[i], kind));
    }
    return mirrors_fill(made, stream, row->name);
}

int status_in(library_id id, int status) {
    const library_traits *library = &libraries[id];
    if (!status || id <= LIBRARY_CUDART) return status;
    if (status == NOT_SUPPORTED) return library->unsupported;
    return status == INVALID_VALUE || status == INVALID_HANDLE ? library->invalid : library->failed;
}

static int go_with_mirrors(journey *trip) {
    const library_id library = trip->row->library;
    if (trip->row->manner == ONCE) return go(trip); // Such a question reads no memory.
    if (trip->changes_objects) {
        PASS(status_in(library, mirror_for_descriptor(trip)));
        return go(trip);
    }
    object *stream;
    PASS(status_in(library, stream_of(trip, &stream)));
    mirrors made = {0};
    int status = status_in(library, mirror_for_work(trip, stream, &made));
    if (!status) status = go(trip);
    // The guest does not know the stream of one of cuFFT's plans.
    if (!status && library == LIBRARY_CUFFT) status = status_in(library, device_synchronize(NULL));
    const int fetched = mirrors_finish(&made, stream, status);
    return status ? status : status_in(library, fetched);
}

// ---- Whole calls ----

// Natively, work with a result for the host waits for its stream. Unloading a module and destroying
// a library's handle wait for the whole GPU.
static bool waits_for_the_gpu(const journey *trip) {
    const parameter first = trip->row->parameters[0];
    if (first.passage == AS_GONE)
        return first.kind == MODULE || first.kind == BLAS || first.kind == DNN ||
               first.kind == SOLVER || first.kind == SPARSE;
    return trip->has_results &&
           (trip->row->manner == RUNS || (trip->row->manner == WAITS && first.kind == SPARSE));
}

static int make_journey(call_id id, const word *arguments, bool must_wait) {
    journey trip; // Its arrays are filled as far as they are used.
    trip.id = id, trip.row = &call_table[id], trip.given = arguments;
    trip.must_wait = must_wait, trip.has_results = trip.changes_objects = trip.has_pinned = false;
    const int refusal = prepare(&trip);
    if (refusal) return status_in(trip.row->library, refusal);
    const int status = trip.has_pinned ? go_with_mirrors(&trip) : go(&trip);
    settle_objects(&trip, status == 0);
    if (!status && waits_for_the_gpu(&trip)) return status_in(trip.row->library, catch_up());
    return status == DEVICE_UNAVAILABLE ? libraries[trip.row->library].failed : status;
}

int travel(call_id id, const word *arguments) {
    return make_journey(id, arguments, false);
}

int travel_and_wait(call_id id, const word *arguments) {
    return make_journey(id, arguments, true);
}

// ---- The state of a library's handle ----

int keep(int status, void *handle, int slot, const void *value, size_t size) {
    if (!status && handle) memcpy(&((object *)handle)->slots[slot], value, size);
    return status;
}

int kept(library_id library, const void *handle, handle_kind kind, int slot, void *out,
         size_t size) {
    const object *own = object_at(handle, kind);
    if (!own || !out) return libraries[library].invalid;
    memcpy(out, &own->slots[slot], size);
    return 0;
}
