#include "forward/guest/streams.h"

#include "forward/guest/answers.h"
#include "forward/guest/callbacks.h"
#include "forward/guest/calls.h"
#include "forward/guest/copies.h"
#include "forward/guest/devices.h"
#include "forward/guest/graphs.h"
#include "forward/guest/ipc.h"
#include "forward/guest/refusals.h"

enum { LEGACY_STREAM = 1, THREADS_OWN_STREAM = 2 };

// ---- Finding streams ----

static int threads_own_stream(object **out) {
    static _Thread_local void *made[MOST_GPUS];
    void **own = &made[device_of(NULL)];
    if (!*own) PASS(stream_create(own, 0, 0));
    *out = *own;
    return 0;
}

_Thread_local bool is_default_stream_own;

// The guest's own code takes NULL for the legacy stream, once it has found a call's stream.
static int find_stream(void *handle, object **out) {
    const bool is_own = handle ? (uintptr_t)handle == THREADS_OWN_STREAM : is_default_stream_own;
    *out = NULL;
    if (is_own) return threads_own_stream(out);
    if ((uintptr_t)handle == LEGACY_STREAM) is_default_stream_own = false;
    if ((uintptr_t)handle <= LEGACY_STREAM) return 0;
    *out = object_at(handle, STREAM_HANDLE);
    return *out ? 0 : INVALID_HANDLE;
}

int stream_at(void *handle, object **out) {
    PASS(find_stream(handle, out));
    return are_callbacks_due ? await_callbacks(*out, false) : 0;
}

int enter_stream(void *handle, object **out) {
    PASS(guest_enter());
    return stream_at(handle, out);
}

int stream_create(void **out, unsigned flags, int priority) {
    if (flags > NON_BLOCKING) return INVALID_VALUE;
    PASS(inner_create_stream(out, (int)flags, priority));
    object *own = *out;
    own->stream.serial = take_ticket();
    own->stream.is_non_blocking = flags == NON_BLOCKING;
    return 0;
}

int stream_device(void *stream, int *out) {
    object *own;
    PASS(ONLY_ORDERING(enter_stream(stream, &own)));
    return give_int(out, device_of(own), 0);
}

int stream_context(void *stream, void **out) {
    int device;
    PASS(stream_device(stream, &device));
    return context_retain(out, device);
}

// ---- Waiting ----

// A stream that this thread has waited for. It is idle for as long as no request follows that wait,
// which makes PyTorch's copy to pageable memory, and its synchronise after that, one round trip.
static _Thread_local struct last_wait {
    const object *stream;
    int device;
    uint64_t request;
    bool has_uploads; // The only work since: see note_plain_upload.
} last_wait;

static bool is_idle(const object *stream) {
    if (last_wait.has_uploads && shares_memory) return false;
    return last_wait.request == latest_request() && last_wait.stream == stream &&
           last_wait.device == device_of(stream);
}

void note_no_work(void) {
    if (last_wait.request && last_wait.request + 1 == latest_own_request()) last_wait.request++;
}

void note_plain_upload(const object *stream) {
    if (last_wait.stream != stream || last_wait.device != device_of(stream)) return;
    note_no_work();
    last_wait.has_uploads = true;
}

// Only a later request could tell whether they have landed, so it is enough that the worker waits
// for them. PyTorch synchronises after each of a model's weights.
static int finish_uploads(object *stream) {
    if (!last_wait.has_uploads) return 0;
    PASS(inner_finish_uploads(stream));
    note_no_work();
    last_wait.has_uploads = false;
    return 0;
}

static int await(int device, int what, uint64_t which) {
    text *out = begin_question(FORWARD_AWAIT, device);
    put_u8(out, what);
    put_u64(out, which);
    const int status = ask_question(NULL, NULL);
    // A library's call failed with nobody waiting, which a stale answer may have brought about.
    if (status == UNKNOWN_ERROR) discard_answers();
    save_answers_when_due();
    return status;
}

int await_ticket(uint64_t ticket) {
    return await(device_of(NULL), AWAIT_TICKET, ticket);
}

// The program has waited for the GPU since the tickets below this were taken. It may count on their
// events having passed, though the worker's word of that has yet to arrive. 0 if there are none.
static atomic_uint_least64_t unheard_below;

static int hear_all_that_has_passed(void) {
    uint64_t before = unheard_below;
    PASS(await_ticket(0));
    atomic_compare_exchange_strong(&unheard_below, &before, 0);
    return 0;
}

// A program reads downloaded memory, and writes to what it has uploaded, with no further call. So
// those copies must end now. It learns of an event only by a call, which can do the waiting then.
int catch_up(void) {
    PASS(await_uploads());
    unheard_below = take_ticket();
    return has_pending_downloads() || shares_memory ? hear_all_that_has_passed() : 0;
}

int device_synchronize(const void *context) {
    PASS(guest_enter());
    int device = device_of(NULL);
    PASS(context_device(&device, context));
    PASS(ON_DEVICE(device, await_callbacks(NULL, true)));
    return await(device, AWAIT_DEVICE, 0);
}

int stream_synchronize(void *stream) {
    object *own;
    PASS(enter_stream(stream, &own));
    if (capture_of(own)) return capture_invalidate(own, inner_block_on_stream(own));
    if (is_idle(own)) return finish_uploads(own);
    PASS(await(device_of(own), AWAIT_STREAM, number_of(own)));
    last_wait = (struct last_wait){own, device_of(own), latest_own_request(), false};
    return 0;
}

// Once the GPU is done, its downloads and events may still be on their way here.
int stream_query(void *stream) {
    object *own;
    PASS(ONLY_ORDERING(enter_stream(stream, &own)));
    if (capture_of(own)) return capture_invalidate(own, inner_query_stream(own));
    if (are_callbacks_due && has_callbacks_before(own)) return NOT_READY;
    if (!is_idle(own)) PASS(inner_query_stream(own));
    return stream_synchronize(own);
}

// ---- Events ----

int enter_event(void *handle, object **out) {
    PASS(guest_enter());
    *out = object_at(handle, EVENT);
    return *out ? 0 : INVALID_HANDLE;
}

int event_create(void **out, unsigned flags) {
    if (flags >= 2 * EVENT_INTERPROCESS) return INVALID_VALUE;
    if (flags & EVENT_INTERPROCESS && !(flags & EVENT_UNTIMED)) return INVALID_VALUE;
    PASS(inner_create_event(out, (int)flags));
    ((object *)*out)->event.is_interprocess = flags & EVENT_INTERPROCESS;
    return 0;
}

int event_destroy(void *event) {
    object *own;
    PASS(enter_event(event, &own));
    if (own->event.proxy) PASS(inner_destroy_event(own->event.proxy));
    return inner_destroy_event(own);
}

// The event itself, or its proxy: the one whose passing the worker reports.
static object *reported_event(object *event) {
    return event->event.is_replayed ? event->event.proxy : event;
}

// A graph's launch does not wait for the worker, so another process could overtake it.
static int check_external(const object *event) {
    return event->event.is_interprocess ? REFUSE("an interprocess event as a graph's external one")
                                        : 0;
}

// The program may now tell another process to use the event, so the worker must have got this far.
static int publish(const object *event) {
    return event->event.is_shared ? await_ticket(0) : 0;
}

int event_record(void *event, void *stream, unsigned flags) {
    object *own, *where;
    PASS(enter_event(event, &own));
    PASS(stream_at(stream, &where));
    if (own->device != device_of(where)) return INVALID_HANDLE;
    const bool is_captured = capture_of(where);
    const uint64_t ticket = is_captured ? 0 : take_ticket();
    if (is_captured && flags & RECORD_EXTERNAL) {
        PASS(check_external(own));
        PASS(replay_add_record(replay_of(where), own, where));
        own->capture = (capture_link){0};
    } else {
        own->awaited = ticket;
        own->event.is_replayed = false;
        own->capture = is_captured ? where->capture : (capture_link){0};
    }
    text *out = begin_message(FORWARD_RECORD, own->device);
    PUT_EACH(uint32_t, out, number_of(where), number_of(own), flags);
    put_u64(out, ticket);
    PASS(send_message(NULL, 0));
    return publish(own);
}

int event_record_proxy(object *event, object *stream) {
    void **proxy = &event->event.proxy;
    if (*proxy && device_of(*proxy) != stream->device) {
        event->event.is_replayed = false;
        PASS(inner_destroy_event(*proxy));
        *proxy = NULL;
    }
    if (!*proxy) PASS(ON_DEVICE(stream->device, event_create(proxy, EVENT_UNTIMED)));
    PASS(event_record(*proxy, stream, 0));
    event->event.is_replayed = true;
    event->capture = (capture_link){0};
    return 0;
}

// A program that waits only through events must still hear of a call that failed.
static atomic_bool is_failure_due;

static int status_after_event(void) {
    return is_failure_due && atomic_exchange(&is_failure_due, false) ? await_ticket(0)
                                                                     : guest_enter();
}

bool receive_passed(decoder *in) {
    uint64_t ticket = get_u64(in);
    object *own = object_numbered(get_u32(in));
    note_fault((int)get_u32(in));
    if (get_u8(in)) is_failure_due = true;
    if (own) atomic_compare_exchange_strong(&own->awaited, &ticket, 0);
    return own && is_fully_read(in);
}

static int wait_in_stream(void *stream, void *event, unsigned flags) {
    object *own, *where;
    PASS(enter_event(event, &own));
    PASS(stream_at(stream, &where));
    if (!capture_of(where)) {
        if (where && capture_of(own) && !(flags & WAIT_EXTERNAL)) where->capture = own->capture;
        PASS(inner_wait_for_event(where, reported_event(own), (int)flags));
        return publish(own);
    }
    if (flags & WAIT_EXTERNAL) {
        PASS(check_external(own));
        PASS(replay_add_wait(replay_of(where), own));
    } else if (capture_of(own) == capture_of(where)) {
        PASS(replay_join(replay_of(where), where, own));
    }
    return inner_wait_for_event(where, own, (int)flags);
}

int stream_wait(void *stream, void *event, unsigned flags) {
    return ONLY_ORDERING(wait_in_stream(stream, event, flags));
}

int event_query(void *event) {
    object *own;
    PASS(enter_event(event, &own));
    if (own->capture.graph) return inner_query_event(own);
    if (own->event.is_shared) {
        PASS(inner_query_event(own));
        return hear_all_that_has_passed();
    }
    own = reported_event(own);
    if (own->awaited) PASS(poll_worker());
    if (own->awaited && own->awaited < unheard_below) PASS(hear_all_that_has_passed());
    return own->awaited ? NOT_READY : status_after_event();
}

// Through a stream, so that the worker goes on serving this process's other threads.
static int await_shared(object *event) {
    void *stream;
    PASS(stream_create(&stream, NON_BLOCKING, 0));
    int status = inner_wait_for_event(stream, event, 0);
    if (!status) status = stream_synchronize(stream);
    inner_destroy_stream(stream);
    return status;
}

int event_synchronize(void *event) {
    object *own;
    PASS(enter_event(event, &own));
    if (own->capture.graph) return inner_query_event(own);
    if (own->event.is_shared) return ON_DEVICE(own->device, await_shared(own));
    const uint64_t ticket = reported_event(own)->awaited;
    if (ticket) PASS(await_ticket(ticket));
    return status_after_event();
}

// The worker reports an event of its own that comes just before the program's, so the GPU may not
// quite have got to these. Hence the two waits.
int event_elapsed(float *out, void *start, void *end) {
    if (!out) return INVALID_VALUE;
    PASS(event_query(start));
    PASS(event_query(end));
    PASS(inner_block_on_event(start));
    PASS(inner_block_on_event(end));
    return inner_time_between(out, start, end);
}
