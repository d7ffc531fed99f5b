#include "forward/host/nccl.h"

#include "forward/host/aborts.h"
#include "forward/host/output.h"
#include "support/base/clock.h"
#include "support/base/numbers.h"
#include "support/base/table.h"
#include "support/base/threads.h"
#include "support/base/words.h"

#include <sched.h>
#include <stdlib.h>

enum { WATCH_MILLISECONDS = 20 };

// An abort may end a call that is stuck, but must not free what a passing call is using.
#define LONGEST_PASSING_CALL SECOND

struct communicator {
    uint32_t handle;
    uint64_t ticket;
    CUcontext context;
    pthread_mutex_t ending;
    // The lock guards the rest.
    void *real;
    int borrowers;
    int failure; // Of a collective that was only sent.
    int told;    // The state that the guest knows.
    communicator *next;
};

nccl_functions nccl;

static channel *line;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t given_back = PTHREAD_COND_INITIALIZER;
static communicator *communicators; // Those that have begun and not ended.

// ---- Telling the guest ----

static void push_state(uint32_t handle, uint64_t ticket, int state, bool has_failed) {
    text *out = channel_begin_push(line, FORWARD_STATE);
    put_u32(out, handle);
    put_u64(out, ticket);
    put_u32(out, state);
    put_string(out, has_failed ? nccl.GetLastError(NULL) : "");
    channel_end(line, NULL, 0, NULL);
    channel_flush(line);
}

void nccl_tell_last_error(void) {
    push_state(0, 0, 0, true);
}

// With the lock held.
static void tell_state(communicator *own) {
    int state = own->failure;
    if (!state) nccl.CommGetAsyncError(own->real, &state);
    // After its start, the worker waits for each call itself.
    if (state == own->told || (state == NCCL_IN_PROGRESS && own->told != -1)) return;
    own->told = state;
    push_state(own->handle, own->ticket, state, state && state != NCCL_IN_PROGRESS);
}

// ---- Communicators ----

communicator *communicator_create(uint32_t handle, uint64_t ticket, CUcontext context) {
    communicator *own = malloc(sizeof *own);
    if (own) *own = (communicator){handle, ticket, context, PTHREAD_MUTEX_INITIALIZER, .told = -1};
    return own;
}

void communicator_begin(communicator *own, void *real) {
    pthread_mutex_lock(&lock);
    own->real = real;
    own->next = communicators;
    communicators = own;
    tell_state(own);
    pthread_mutex_unlock(&lock);
}

void *communicator_borrow(communicator *own) {
    pthread_mutex_lock(&lock);
    void *real = own->real;
    own->borrowers++;
    pthread_mutex_unlock(&lock);
    return real;
}

void communicator_give_back(communicator *own) {
    pthread_mutex_lock(&lock);
    if (--own->borrowers == 0 && !own->real) pthread_cond_broadcast(&given_back);
    pthread_mutex_unlock(&lock);
}

int communicator_settle(communicator *own, int status) {
    while (status == NCCL_IN_PROGRESS) {
        sched_yield();
        pthread_mutex_lock(&lock);
        status = NCCL_INVALID_USAGE;
        if (own->real) nccl.CommGetAsyncError(own->real, &status);
        pthread_mutex_unlock(&lock);
    }
    return status;
}

// Nobody can borrow it after this. It gives NCCL's handle, or NULL if it has none.
static void *withdraw(communicator *own) {
    pthread_mutex_lock(&lock);
    void *real = own->real;
    own->real = NULL;
    for (communicator **link = &communicators; real && *link; link = &(*link)->next) {
        if (*link != own) continue;
        *link = own->next;
        break;
    }
    const int64_t deadline = now_nanoseconds() + LONGEST_PASSING_CALL;
    while (real && own->borrowers && now_nanoseconds() < deadline)
        wait_briefly(&given_back, &lock, deadline - now_nanoseconds());
    pthread_mutex_unlock(&lock);
    return real;
}

int communicator_finish(communicator *own, int (*end)(void *real)) {
    pthread_mutex_lock(&own->ending);
    void *real = withdraw(own);
    cuda_CtxSetCurrent(own->context);
    const int status = real ? end(real) : 0;
    pthread_mutex_unlock(&own->ending);
    return status;
}

// ---- The watching thread ----

static void *abort_one(void *own) {
    communicator_finish(own, nccl.CommAbort);
    return NULL;
}

// An abort may wait for the GPU, and so for another communicator's. Each has a thread.
static void *keep_watch(void *context) {
    (void)context;
    for (;;) {
        const uint64_t aborted = aborts_await(WATCH_MILLISECONDS);
        pthread_mutex_lock(&lock);
        for (communicator *each = communicators; each; each = each->next) {
            pthread_t thread;
            tell_state(each);
            if (each->ticket == aborted && thread_start(&thread, abort_one, each))
                pthread_detach(thread);
        }
        pthread_mutex_unlock(&lock);
        output_pass_on(line); // NCCL_DEBUG's lines are most wanted while a rank is stuck.
    }
    return NULL;
}

// ---- Starting ----

static bool bind_functions(void) {
    nccl_functions found;
#define BIND(name) (found.name = find_function(LIBRARY_NCCL, "nccl" #name))
    const bool has_all = BIND(GroupStart) && BIND(GroupEnd) && BIND(CommInitRankScalable) &&
                         BIND(CommSplit) && BIND(CommShrink) && BIND(CommFinalize) &&
                         BIND(CommDestroy) && BIND(CommAbort) && BIND(CommGetAsyncError) &&
                         BIND(CommCount) && BIND(CommUserRank) && BIND(GetLastError);
#undef BIND
    if (has_all) nccl = found;
    return has_all;
}

// What the worker's own environment says comes first.
static void take_settings(decoder in) {
    while (in.left > 0) {
        const char *setting = get_string(&in), *value = strchr(setting, '=');
        char *name = strndup(setting, value - setting);
        if (name) setenv(name, value + 1, false);
        free(name);
    }
}

int host_nccl_start(host *self, request *asked) {
    const decoder settings = asked->in;
    while (asked->in.left > 0 && !asked->in.failed) {
        const char *setting = get_string(&asked->in);
        asked->in.failed |= !starts_with(setting, "NCCL_") || !strchr(setting, '=');
    }
    if (fail_if(&asked->in, line != NULL)) return INVALID_VALUE;
    take_settings(settings);
    request_release(asked);
    if (!bind_functions()) return NOT_SUPPORTED;
    abort_key key;
    pthread_t thread;
    line = self->session->line;
    if (!aborts_listen(&key) || !thread_start(&thread, keep_watch, NULL)) {
        line = NULL;
        return OUT_OF_MEMORY;
    }
    put_bytes(&asked->answer, &key, sizeof key);
    return 0;
}

// ---- Collectives ----

// The communicators of the call that is being made, or of all the calls of its group.
static struct {
    bool is_group;
    communicator **each;
    size_t count, capacity;
} in_use;

int nccl_before_call(communicator *own, word *out_real) {
    if (!own || !table_reach(&in_use.each, &in_use.capacity, sizeof(void *), in_use.count))
        return libraries[LIBRARY_NCCL].invalid;
    in_use.each[in_use.count++] = own;
    *out_real = word_of_pointer(communicator_borrow(own));
    return *out_real ? 0 : NCCL_INVALID_USAGE;
}

// Natively, what is in flight when a program aborts just ends. So that is no failure here.
static int note_outcome(communicator *own, int status) {
    pthread_mutex_lock(&lock);
    if (!own->real) status = 0;
    if (status && !own->failure) {
        own->failure = status;
        tell_state(own);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

static int end_work(int status, bool was_sent) {
    int outcome = in_use.count ? 0 : status;
    for (size_t i = 0; i < in_use.count; i++) {
        int own = communicator_settle(in_use.each[i], status);
        if (was_sent) own = note_outcome(in_use.each[i], own);
        communicator_give_back(in_use.each[i]);
        if (!outcome) outcome = own;
    }
    in_use.count = 0;
    if (outcome && line) nccl_tell_last_error();
    return outcome;
}

int nccl_after_call(call_id id, int status) {
    const bool was_sent = call_table[id].mode == SENT || call_table[id].mode == RUNS;
    if (id == CALL_simulate_group) in_use.is_group = false;
    if (!in_use.is_group) return end_work(status, was_sent);
    return status && was_sent && in_use.count ? note_outcome(in_use.each[in_use.count - 1], status)
                                              : status;
}

int host_group(host *self, request *asked) {
    const bool is_start = get_u8(&asked->in);
    asked->in.failed |= !line || is_start == in_use.is_group;
    if (!is_well_formed(asked)) return INVALID_VALUE;
    request_release(asked);
    self->served.is_of_cuda = false;
    in_use.is_group = is_start;
    return is_start ? nccl.GroupStart() : end_work(nccl.GroupEnd(), true);
}
