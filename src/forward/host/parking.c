#include "forward/host/parking.h"

#include "forward/host/output.h"
#include "support/base/clock.h"
#include "support/base/threads.h"
#include "support/nvidia/context.h"

#include <stdio.h>

// How often the keeper looks at a guest that is at work, and a guest that waits tries again.
#define TICK (50 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // For all of the host's state.
static atomic_bool has_worked;                           // Since the keeper's latest tick.
static bool is_working;                                  // In the request that is being served.
static bool is_forbidden;

// ---- The keeper ----

// Work outlasts the request that began it. Querying any stream could spoil a capture, so those are
// looked for first.
static bool are_streams_idle(const host *self) {
    for (int is_querying = 0; is_querying < 2; is_querying++)
        for (size_t i = 0; i < self->handle_count; i++) {
            CUstream stream = self->handles[i].real;
            if (self->handles[i].kind != STREAM_HANDLE || !stream) continue;
            CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
            const CUresult status =
                is_querying ? cuda_StreamQuery(stream) : cuda_StreamIsCapturing(stream, &capture);
            if (status || capture != CU_STREAM_CAPTURE_STATUS_NONE) return false;
        }
    return true;
}

static bool are_gpus_idle(const host *self) {
    bool is_idle = true, is_first = true;
    for (int device = 0; device < self->gpu_count && is_idle; device++) {
        const gpu_share *share = &self->memory.table.gpus[device].share;
        context_scope scope;
        if (!share->context) continue;
        if (context_enter(share->context, device, true, &scope) != WICK_OK) return false;
        is_idle = (!is_first || are_streams_idle(self)) && !cuda_StreamQuery(NULL);
        is_first = false;
        context_leave(&scope, WICK_OK);
    }
    return is_idle;
}

static void make_way(host *self) {
    client_record *record = self->session->record;
    block_table *all = &self->memory.table;
    const int64_t wanted = record->asked.wanted;
    if (!wanted) return;
    // A stream that the program has destroyed may have work left.
    const bool may_park =
        record_is_idle(record, self->session->options->idle_after) && !finish_all_work(all);
    for (int device = 0; device < self->gpu_count && may_park; device++) {
        const gpu_share *share = &all->gpus[device].share;
        if (share->context && share->number == record->asked.gpu)
            blocks_park(all, device, wanted, record->asked.most);
    }
    record->asked.wanted = 0;
}

static bool is_grant_over(const host *self) {
    const int64_t until = self->memory.granted.held_until;
    return until && now_nanoseconds() >= until;
}

static void await_tick(const host *self) {
    client_record *record = self->session->record;
    const int64_t until = now_nanoseconds() + TICK;
    if (record->idle_since && !self->memory.granted.held_until)
        sem_wait(&record->wake);
    else
        sem_clockwait(&record->wake, CLOCK_MONOTONIC,
                      &(struct timespec){until / SECOND, until % SECOND});
}

// While the guest is at work, it leaves the lock alone.
static void *keep(void *context) {
    host *self = context;
    client_record *record = self->session->record;
    for (;; await_tick(self)) {
        const bool was_busy = atomic_exchange(&has_worked, false);
        if (was_busy && !is_grant_over(self) && !record->asked.wanted) continue;
        pthread_mutex_lock(&lock);
        if (is_grant_over(self)) release_held_back(self);
        const bool is_quiet = !was_busy && !has_worked && !is_forbidden;
        if (is_quiet && !record->idle_since && are_gpus_idle(self))
            record->idle_since = now_nanoseconds();
        make_way(self);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

wick_status parking_start(host *self) {
    pthread_t thread;
    return sem_init(&self->session->record->wake, true, 0) == 0 && thread_start(&thread, keep, self)
               ? WICK_OK
               : FAIL(WICK_NO_MEMORY, "cannot start a thread");
}

// ---- For the submitting thread ----

void hold_keeper(void) {
    pthread_mutex_lock(&lock);
}

void release_keeper(void) {
    if (is_working) atomic_store_explicit(&has_worked, true, memory_order_relaxed);
    is_working = false;
    pthread_mutex_unlock(&lock);
}

void forbid_parking(void) {
    is_forbidden = true;
}

static int64_t absent_bytes(const host *self) {
    int64_t bytes = 0;
    for (int device = 0; device < self->gpu_count; device++)
        bytes += self->memory.table.gpus[device].absent;
    return bytes;
}

// Nothing moves unless all can come back, or two guests that wait would park each other in vain.
static bool could_fit(const host *self) {
    for (int device = 0; device < self->gpu_count; device++) {
        const gpu_memory *gpu = &self->memory.table.gpus[device];
        if (gpu->absent &&
            gpu->absent > share_free(&gpu->share) + share_idle(self->session, gpu->share.number))
            return false;
    }
    return true;
}

// It has the turn. Others are asked first, so that the GPU is not filled to its last byte.
static CUresult bring_in_all(host *self) {
    block_table *all = &self->memory.table;
    CUresult status = CUDA_SUCCESS;
    for (int device = 0; device < self->gpu_count && !status; device++) {
        const gpu_memory *gpu = &all->gpus[device];
        if (!gpu->absent) continue;
        if (gpu->absent > share_free(&gpu->share)) share_exchange(&gpu->share, gpu->absent);
        do status = blocks_bring_in(all, device, 0);
        while (status == CUDA_ERROR_OUT_OF_MEMORY && share_exchange(&gpu->share, gpu->absent));
    }
    return status;
}

static void end_idleness(client_record *record) {
    record->is_waiting = false;
    if (atomic_exchange(&record->idle_since, 0)) sem_post(&record->wake);
}

// Whoever has the turn may be waiting for this guest's keeper, which needs the lock.
static CUresult try_to_return(host *self, bool *out_could_fit) {
    pthread_mutex_unlock(&lock);
    turn_take(self->session);
    pthread_mutex_lock(&lock);
    release_held_back(self);
    *out_could_fit = could_fit(self);
    const CUresult status = *out_could_fit ? bring_in_all(self) : CUDA_ERROR_OUT_OF_MEMORY;
    if (status != CUDA_ERROR_OUT_OF_MEMORY) end_idleness(self->session->record);
    turn_end(self->session);
    return status;
}

// The guest prints what this process does.
static void tell_guest(const host *self) {
    output_pass_on(self->session->line);
    channel_flush(self->session->line);
}

static CUresult await_memory(host *self) {
    const int64_t since = now_nanoseconds();
    bool would_fit;
    CUresult status = try_to_return(self, &would_fit);
    if (status != CUDA_ERROR_OUT_OF_MEMORY) return status;
    fprintf(stderr,
            "wick: waiting for the GPU: %.1f MB of this program's memory is parked on the worker's "
            "host, and %s. 'wick info --worker' shows who holds what\n",
            (double)absent_bytes(self) / 1e6,
            would_fit ? "the idle programs that have its place cannot be parked there too"
                      : "other programs are using its place");
    self->session->record->is_waiting = true;
    tell_guest(self);
    while (status == CUDA_ERROR_OUT_OF_MEMORY) {
        pthread_mutex_unlock(&lock);
        nanosleep(&(struct timespec){.tv_nsec = TICK}, NULL);
        pthread_mutex_lock(&lock);
        status = try_to_return(self, &would_fit);
    }
    if (status) return status;
    fprintf(stderr, "wick: the memory is back on the GPU after %.1f s\n",
            (double)(now_nanoseconds() - since) / SECOND);
    tell_guest(self);
    return CUDA_SUCCESS;
}

int bring_back(host *self) {
    client_record *record = self->session->record;
    const CUresult status = absent_bytes(self) ? await_memory(self) : CUDA_SUCCESS;
    is_working = true;
    if (record->idle_since) end_idleness(record);
    // Once a tick, in case another guest has filled the GPU and then become idle.
    if (!atomic_load_explicit(&has_worked, memory_order_relaxed) && self->current >= 0)
        share_keep_headroom(&self->memory.table.gpus[self->current].share);
    return status;
}
