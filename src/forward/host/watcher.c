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

struct watcher {
    channel *line;
    CUcontext contexts[MOST_GPUS];

    pthread_mutex_t lock; // Guards the rest. Nothing is sent under it.
    pthread_cond_t has_work;
    queue *queues, ready; // The second has what waits for no stream.
    uint64_t last_order;
    size_t answers_due;
    pending *spares[MOST_GPUS]; // With their events.
    atomic_int failure;
    char failed_call[256];
    text failed_log;
};

// ---- Answers ----

void watcher_note_failure(watcher *self, int status, const char *name, int code) {
    pthread_mutex_lock(&self->lock);
    if (!self->failure) {
        snprintf(self->failed_call, sizeof self->failed_call, "%.200s gave status %d", name, code);
        logs_move_to(&self->failed_log);
        self->failure = status;
    }
    pthread_mutex_unlock(&self->lock);
}

bool watcher_has_failure(const watcher *self) {
    return self->failure != 0;
}

void watcher_answer(watcher *self, uint32_t sequence, int status, bool reports_earlier,
                    const text *fields) {
    char name[sizeof self->failed_call] = "";
    pthread_mutex_lock(&self->lock);
    const int earlier = reports_earlier ? self->failure : 0;
    text log = {0};
    if (earlier) {
        memcpy(name, self->failed_call, sizeof name);
        log = self->failed_log;
        self->failed_log = (text){0};
        self->failure = 0;
    }
    pthread_mutex_unlock(&self->lock);
    if (status) logs_move_to(&log);
    if (reports_earlier || status) output_pass_on(self->line);
    text *out = channel_begin_reply(self->line, FORWARD_ANSWER, sequence);
    PUT_EACH(uint32_t, out, status, earlier);
    put_string(out, name);
    put_u32(out, log.length);
    put_bytes(out, log.data, log.length);
    text_release(&log);
    if (fields && !status) put_bytes(out, fields->data, fields->length);
    channel_end(self->line, NULL, 0, NULL);
    channel_flush(self->line);
}

// ---- The watching thread ----

static void set_context(const watcher *self, int device) {
    static int current = -1;
    if (current < 0)
        cuda_ThreadExchangeStreamCaptureMode(
            &(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
    if (device != current) cuda_CtxSetCurrent(self->contexts[current = device]);
}

static bool has_passed(const watcher *self, pending *item) {
    if (!item->event || item->action.status) return true;
    set_context(self, item->device);
    const CUresult status = cuda_EventQuery(item->event);
    if (status != CUDA_ERROR_NOT_READY) item->action.status = status;
    return status != CUDA_ERROR_NOT_READY;
}

// Moves what has passed from the front of a queue to `done`, which is kept in the order of
// requests.
static bool advance(const watcher *self, queue *own, pending **done) {
    const pending *first = own->first;
    for (pending **link = done, *item; (item = own->first) && has_passed(self, item);) {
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
static pending *gather(watcher *self) {
    pending *done = NULL;
    advance(self, &self->ready, &done);
    for (bool found = true; found;) {
        found = false;
        for (queue **link = &self->queues, *own; (own = *link);) {
            found |= advance(self, own, &done);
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

static void carry_out(watcher *self, const pending *item) {
    const action *job = &item->action;
    if (job->kind == ACTION_RECYCLE) return;
    if (job->kind == ACTION_ANSWER) {
        // It is over, but only a synchronisation makes the driver print what kernels have said.
        if (item->event) {
            set_context(self, item->device);
            cuda_EventSynchronize(item->event);
        }
        return watcher_answer(self, job->number, job->status, true, NULL);
    }
    text *out =
        channel_begin_push(self->line, job->kind == ACTION_PASS ? FORWARD_PASSED : FORWARD_DATA);
    put_u64(out, job->ticket);
    if (job->kind == ACTION_PASS) {
        PUT_EACH(uint32_t, out, job->number, job->status);
        put_u8(out, self->failure != 0);
    } else {
        put_u64(out, job->offset);
        put_u8(out, job->is_last);
    }
    const bool has_data = job->staged && !job->status;
    channel_end(self->line, has_data ? job->staged->memory : NULL, has_data ? job->bytes : 0, NULL);
}

static void recycle(watcher *self, pending *item) {
    if (item->action.staged) chunk_give_back(item->action.staged);
    pthread_mutex_lock(&self->lock);
    self->answers_due -= item->action.kind == ACTION_ANSWER;
    if (item->event) {
        item->next = self->spares[item->device];
        self->spares[item->device] = item;
    } else {
        free(item);
    }
    pthread_mutex_unlock(&self->lock);
}

// It spins while the guest waits, as the driver would. Otherwise it leaves the driver's locks
// alone.
static pending *next_batch(watcher *self) {
    pthread_mutex_lock(&self->lock);
    pending *done;
    while (!(done = gather(self))) {
        if (self->answers_due) {
            pthread_mutex_unlock(&self->lock);
            sched_yield();
            pthread_mutex_lock(&self->lock);
        } else if (self->queues) {
            wait_briefly(&self->has_work, &self->lock, NAP_NANOSECONDS);
        } else {
            pthread_cond_wait(&self->has_work, &self->lock);
        }
    }
    pthread_mutex_unlock(&self->lock);
    return done;
}

static void *keep_watch(void *context) {
    watcher *self = context;
    for (;;) {
        pending *done = next_batch(self);
        for (pending *next; done; done = next) {
            next = done->next;
            carry_out(self, done);
            recycle(self, done);
        }
        channel_flush(self->line);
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
static void insert(watcher *self, queue *own, pending *before, pending *item) {
    pending **link = before ? &before->next : &own->first;
    item->order = ++self->last_order;
    item->next = *link;
    *link = item;
    if (!item->next) own->last = item;
    const bool is_urgent = item->action.kind == ACTION_ANSWER;
    self->answers_due += is_urgent;
    if (is_urgent || own == &self->ready || (own == self->queues && !own->next && !before))
        pthread_cond_signal(&self->has_work);
}

void watch(watcher *self, int device, CUstream stream, action wanted) {
    pthread_mutex_lock(&self->lock);
    pending *item = self->spares[device];
    if (item) self->spares[device] = item->next;
    pthread_mutex_unlock(&self->lock);
    if (!item) item = allocate_or_end(sizeof *item);
    item->action = wanted;
    item->device = device;
    int *status = &item->action.status;
    if (!*status && !item->event &&
        (*status = cuda_EventCreate(&item->event, CU_EVENT_DISABLE_TIMING)))
        item->event = NULL;
    if (!*status) *status = cuda_EventRecord(item->event, stream);

    pthread_mutex_lock(&self->lock);
    queue *own = self->queues;
    while (own && (own->device != device || own->stream != stream)) own = own->next;
    if (!own) {
        own = allocate_or_end(sizeof *own);
        *own = (queue){device, stream, NULL, NULL, self->queues};
        self->queues = own;
    }
    insert(self, own, own->last, item);
    pthread_mutex_unlock(&self->lock);
}

void watch_after(watcher *self, uint64_t ticket, action wanted) {
    pending *item = allocate_or_end(sizeof *item);
    item->action = wanted;
    pthread_mutex_lock(&self->lock);
    queue *home = &self->ready;
    pending *before = home->last;
    for (queue *own = self->queues; ticket && own; own = own->next)
        for (pending *each = own->first; each; each = each->next)
            if (each->action.ticket == ticket) {
                home = own;
                before = each;
            }
    insert(self, home, before, item);
    pthread_mutex_unlock(&self->lock);
}

void watcher_add_device(watcher *self, int device, CUcontext context) {
    self->contexts[device] = context;
}

wick_status watcher_create(channel *line, watcher **out) {
    static watcher self = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER};
    pthread_t thread;
    self.line = line;
    *out = &self;
    return output_capture() && pthread_create(&thread, NULL, keep_watch, &self) == 0
               ? WICK_OK
               : FAIL(WICK_NO_MEMORY, "cannot start a thread");
}
