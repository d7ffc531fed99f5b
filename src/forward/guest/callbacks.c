#include "forward/guest/callbacks.h"

#include "forward/guest/devices.h"
#include "forward/guest/graphs.h"
#include "forward/guest/refusals.h"
#include "forward/guest/streams.h"
#include "support/base/clock.h"
#include "support/base/threads.h"

#include <stdlib.h>

enum { POLL_NANOSECONDS = 100000 };

typedef struct callback {
    const object *stream; // Only compared, since the program may destroy it meanwhile.
    int device;
    bool is_blocking; // It is in order with the legacy stream.
    void *handle, *event, *data;
    void (*plain)(void *), (*with_status)(void *, int, void *);
    struct callback *next;
} callback;

atomic_bool are_callbacks_due;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t added = PTHREAD_COND_INITIALIZER, finished = PTHREAD_COND_INITIALIZER;
// The lock guards these.
static callback *first, **last = &first;
static int unreported; // The failure of an earlier call, which a function could not be told of.

static _Thread_local bool is_ordering;

// ---- Order ----

static bool is_blocking(const object *stream) {
    return !stream || !stream->stream.is_non_blocking;
}

static bool comes_before(const callback *own, const object *stream, int device, bool blocks) {
    if (own->device != device) return false;
    return own->stream == stream || (own->is_blocking && blocks && (!own->stream || !stream));
}

// With the lock held.
static bool is_held_up(const object *stream, bool is_whole_device) {
    const int device = device_of(stream);
    for (const callback *each = first; each; each = each->next)
        if (is_whole_device ? each->device == device
                            : comes_before(each, stream, device, is_blocking(stream)))
            return true;
    return false;
}

bool has_callbacks_before(const object *stream) {
    pthread_mutex_lock(&lock);
    const bool has_any = is_held_up(stream, false);
    pthread_mutex_unlock(&lock);
    return has_any;
}

int await_callbacks(const object *stream, bool is_whole_device) {
    if (!are_callbacks_due || is_ordering) return 0;
    pthread_mutex_lock(&lock);
    while (is_held_up(stream, is_whole_device)) pthread_cond_wait(&finished, &lock);
    const int status = unreported;
    unreported = 0;
    are_callbacks_due = first != NULL;
    pthread_mutex_unlock(&lock);
    return status;
}

bool swap_ordering(bool is_on) {
    const bool before = is_ordering;
    is_ordering = is_on;
    return before;
}

// ---- The thread. Only it takes from the list, so it needs the lock only to step along. ----

static callback *after(const callback *own) {
    pthread_mutex_lock(&lock);
    callback *next = own ? own->next : first;
    pthread_mutex_unlock(&lock);
    return next;
}

static bool is_next_in_its_stream(const callback *own) {
    for (const callback *each = after(NULL); each != own; each = after(each))
        if (comes_before(each, own->stream, own->device, own->is_blocking)) return false;
    return true;
}

// As natively, a plain function is not called after a kernel's fault.
static void run(callback *own, int status) {
    const bool is_fault = guest_enter() != 0;
    if (own->with_status) own->with_status(own->handle, status, own->data);
    if (own->plain && !is_fault) own->plain(own->data);
    event_destroy(own->event);
    pthread_mutex_lock(&lock);
    callback **link = &first;
    while (*link != own) link = &(*link)->next;
    if (!(*link = own->next)) last = link;
    if (status && own->plain && !is_fault) unreported = status;
    are_callbacks_due = first || unreported;
    pthread_cond_broadcast(&finished);
    pthread_mutex_unlock(&lock);
    free(own);
}

static bool run_one(void) {
    for (callback *each = after(NULL); each; each = after(each)) {
        const int status = is_next_in_its_stream(each) ? event_query(each->event) : NOT_READY;
        if (status == NOT_READY) continue;
        run(each, status);
        return true;
    }
    return false;
}

static void *keep_calling(void *context) {
    (void)context;
    is_ordering = true; // A function that calls CUDA must not wait for itself.
    for (;;) {
        const bool has_run = run_one();
        pthread_mutex_lock(&lock);
        if (!first)
            pthread_cond_wait(&added, &lock);
        else if (!has_run)
            wait_briefly(&added, &lock, POLL_NANOSECONDS);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

// ---- Adding ----

static int mark_place(callback *own) {
    object *stream;
    PASS(enter_stream(own->handle, &stream));
    if (capture_of(stream)) return REFUSE("a host function within a graph");
    own->stream = stream;
    own->device = device_of(stream);
    own->is_blocking = is_blocking(stream);
    PASS(ON_DEVICE(own->device, event_create(&own->event, EVENT_UNTIMED)));
    return event_record(own->event, stream, 0);
}

static int add(callback wanted) {
    static bool has_thread;
    if (!wanted.plain && !wanted.with_status) return INVALID_VALUE;
    PASS(ONLY_ORDERING(mark_place(&wanted)));
    callback *own = malloc(sizeof *own);
    pthread_mutex_lock(&lock);
    has_thread = has_thread || thread_start(&(pthread_t){0}, keep_calling, NULL);
    const bool is_added = own && has_thread;
    if (is_added) {
        *own = wanted;
        *last = own;
        last = &own->next;
        are_callbacks_due = true;
        pthread_cond_signal(&added);
    }
    pthread_mutex_unlock(&lock);
    if (!is_added) free(own);
    return is_added ? 0 : OUT_OF_MEMORY;
}

int stream_call(void *stream, void (*function)(void *), void *data) {
    return add((callback){.handle = stream, .data = data, .plain = function});
}

int stream_call_back(void *stream, void (*function)(void *, int, void *), void *data) {
    return add((callback){.handle = stream, .data = data, .with_status = function});
}
