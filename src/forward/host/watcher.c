#include "forward/host/watcher.h"

#include "forward/host/logs.h"
#include "forward/host/output.h"
#include "support/base/clock.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { NAP_NANOSECONDS = 100000 };

typedef struct pending {
    action action;
    uint64_t order;
    int device;
    CUcontext context;
    CUevent event; // NULL if it waits only for what is ahead of it.
    struct pending *next;
} pending;

// One stream's, the oldest first.
typedef struct queue {
    int device;
    CUstream stream;
    pending *first, *last;
    struct queue *next;
} queue;

static channel *line;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // Nothing is sent under it.
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
// The lock guards these.
static queue *queues, ready; // The second has what waits for no stream.
static uint64_t last_order;
static size_t answers_due;
static pending *spares[MOST_GPUS]; // With their events.
static atomic_int failure; // Of the first call that nobody waited for, until it is reported.
static char failed_call[256];
static text failed_log;

// ---- Answers ----

void watcher_note_failure(int status, const char *name, int code) {
    pthread_mutex_lock(&lock);
    if (!failure) {
        snprintf(failed_call, sizeof failed_call, "%.200s gave status %d", name, code);
        logs_move_to(&failed_log);
        failure = status;
    }
    pthread_mutex_unlock(&lock);
}

bool watcher_has_failure(void) {
    return failure != 0;
}

void watcher_answer(uint32_t sequence, int status, bool reports_earlier, const text *fields) {
    char name[sizeof failed_call] = "";
    pthread_mutex_lock(&lock);
    const int earlier = reports_earlier ? failure : 0;
    text log = {0};
    if (earlier) {
        memcpy(name, failed_call, sizeof name);
        log = failed_log;
        failed_log = (text){0};
        failure = 0;
    }
    pthread_mutex_unlock(&lock);
    if (status) logs_move_to(&log);
    if (reports_earlier || status) output_pass_on(line);
    text *out = channel_begin_reply(line, FORWARD_ANSWER, sequence);
    PUT_EACH(uint32_t, out, status, earlier);
    put_string(out, name);
    put_u32(out, log.length);
    put_bytes(out, log.data, log.length);
    text_release(&log);
    if (fields && !status) put_bytes(out, fields->data, fields->length);
    channel_end(line, NULL, 0, NULL);
    channel_flush(line);
}

// ---- The watching thread ----

static void set_context(CUcontext wanted) {
    static CUcontext current;
    if (!current)
        cuda_ThreadExchangeStreamCaptureMode(
            &(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
    if (wanted != current) cuda_CtxSetCurrent(wanted);
    current = wanted;
}

static bool has_passed(pending *item) {
    if (!item->event || item->action.status) return true;
    set_context(item->context);
    const CUresult status = cuda_EventQuery(item->event);
    if (status != CUDA_ERROR_NOT_READY) item->action.status = status;
    return status != CUDA_ERROR_NOT_READY;
}

// Moves what has passed from the front of a queue to `done`, which is kept in the order of
// requests.
static bool advance(queue *own, pending **done) {
    const pending *first = own->first;
    for (pending **link = done, *item; (item = own->first) && has_passed(item);) {
        if (*link && (*link)->order > item->order)
            link = done; // An answer may have jumped the queue.
        if (!(own->first = item->next)) own->last = NULL;
        while (*link && (*link)->order <= item->order) link = &(*link)->next;
        item->next = *link;
        *link = item;
    }
    return own->first != first;
}

// One stream may have waited for another. So this goes on until a whole round finds nothing new, by
// when it has everything that came before what it has. It gives them in the order of their
// requests.
static pending *gather(void) {
    pending *done = NULL;
    advance(&ready, &done);
    for (bool found = true; found;) {
        found = false;
        for (queue **link = &queues, *own; (own = *link);) {
            found |= advance(own, &done);
            if (own->first) {
                link = &own->next;
            } else {
                *link = own->next;
                free(own);
            }
        }
    }
    return done;
}

// It is over, but only a synchronisation makes the driver print what kernels have said.
static void answer_wait(const pending *item) {
    if (item->event) {
        set_context(item->context);
        cuda_EventSynchronize(item->event);
    }
    watcher_answer(item->action.number, item->action.status, true, NULL);
}

static void push_pass(const action *job) {
    text *out = channel_begin_push(line, FORWARD_PASSED);
    put_u64(out, job->ticket);
    PUT_EACH(uint32_t, out, job->number, job->status);
    put_u8(out, failure != 0);
    channel_end(line, NULL, 0, NULL);
}

static void push_data(const action *job) {
    text *out = channel_begin_push(line, FORWARD_DATA);
    PUT_EACH(uint64_t, out, job->ticket, job->offset);
    put_u8(out, job->is_last);
    channel_end(line, job->status ? NULL : job->staged->memory, job->status ? 0 : job->bytes, NULL);
}

static void recycle(pending *item) {
    if (item->action.staged) chunk_give_back(item->action.staged);
    pthread_mutex_lock(&lock);
    answers_due -= item->action.kind == ACTION_ANSWER;
    if (item->event) {
        item->next = spares[item->device];
        spares[item->device] = item;
    } else {
        free(item);
    }
    pthread_mutex_unlock(&lock);
}

// It spins while the guest waits, as the driver would. Otherwise it leaves the driver's locks
// alone.
static pending *next_batch(void) {
    pthread_mutex_lock(&lock);
    pending *done;
    while (!(done = gather())) {
        if (answers_due) {
            pthread_mutex_unlock(&lock);
            sched_yield();
            pthread_mutex_lock(&lock);
        } else if (queues) {
            wait_briefly(&has_work, &lock, NAP_NANOSECONDS);
        } else {
            pthread_cond_wait(&has_work, &lock);
        }
    }
    pthread_mutex_unlock(&lock);
    return done;
}

static void *keep_watch(void *context) {
    (void)context;
    for (;;) {
        for (pending *done = next_batch(), *next; done; done = next) {
            next = done->next;
            if (done->action.kind == ACTION_ANSWER) answer_wait(done);
            if (done->action.kind == ACTION_PASS) push_pass(&done->action);
            if (done->action.kind == ACTION_DELIVER) push_data(&done->action);
            recycle(done);
        }
        channel_flush(line);
    }
    return NULL;
}

// ---- For the submitting thread ----

// Nothing sensible is left to do without these few bytes, and the guest sees the connection end.
static void *allocate_or_end(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory) _exit(EXIT_FAILURE);
    return memory;
}

// After `before`, or first.
static void insert(queue *own, pending *before, pending *item) {
    pending **link = before ? &before->next : &own->first;
    item->order = ++last_order;
    item->next = *link;
    *link = item;
    if (!item->next) own->last = item;
    const bool is_urgent = item->action.kind == ACTION_ANSWER;
    answers_due += is_urgent;
    if (is_urgent || own == &ready || (own == queues && !own->next && !before))
        pthread_cond_signal(&has_work);
}

void watch(const host *self, CUstream stream, action wanted) {
    const int device = self->current;
    pthread_mutex_lock(&lock);
    pending *item = spares[device];
    if (item) spares[device] = item->next;
    pthread_mutex_unlock(&lock);
    if (!item) item = allocate_or_end(sizeof *item);
    item->action = wanted;
    item->device = device;
    item->context = self->gpus[device].context;
    int *status = &item->action.status;
    if (!*status && !item->event &&
        (*status = cuda_EventCreate(&item->event, CU_EVENT_DISABLE_TIMING)))
        item->event = NULL;
    if (!*status) *status = cuda_EventRecord(item->event, stream);

    pthread_mutex_lock(&lock);
    queue *own = queues;
    while (own && (own->device != device || own->stream != stream)) own = own->next;
    if (!own) {
        own = allocate_or_end(sizeof *own);
        *own = (queue){device, stream, NULL, NULL, queues};
        queues = own;
    }
    insert(own, own->last, item);
    pthread_mutex_unlock(&lock);
}

void watch_after(uint64_t ticket, action wanted) {
    pending *item = allocate_or_end(sizeof *item);
    item->action = wanted;
    pthread_mutex_lock(&lock);
    queue *home = &ready;
    pending *before = home->last;
    for (queue *own = queues; ticket && own; own = own->next)
        for (pending *each = own->first; each; each = each->next)
            if (each->action.ticket == ticket) {
                home = own;
                before = each;
            }
    insert(home, before, item);
    pthread_mutex_unlock(&lock);
}

wick_status watcher_start(channel *to_guest) {
    pthread_t thread;
    line = to_guest;
    return output_capture() && pthread_create(&thread, NULL, keep_watch, NULL) == 0
               ? WICK_OK
               : FAIL(WICK_NO_MEMORY, "cannot start a thread");
}
