// Making and ending NCCL's communicators: the steps of forward/communicators.h.
#include "forward/host/nccl.h"
#include "forward/host/parking.h"
#include "forward/host/watcher.h"
#include "support/base/threads.h"

#include <stdlib.h>

typedef struct step {
    step_header header;
    CUcontext context;
    communicator *own, *parent;
    void *list;
    nccl_config config; // NCCL keeps its names, so they are never freed.
    void *real;         // NCCL's handle for `own`. A new one may be written when the group ends.
    int status;
} step;

typedef struct job {
    uint32_t sequence;
    size_t count;
    step steps[];
} job;

static void release_job(job *own) {
    for (size_t i = 0; i < own->count; i++) free(own->steps[i].list);
    free(own);
}

// ---- On the job's thread ----

// The one that the step is a call on, if any.
static communicator *subject_of(const step *own) {
    return own->header.kind == STEP_FINALIZE ? own->own : own->parent;
}

static int begin_step(step *own) {
    const step_header *header = &own->header;
    nccl_config *config = header->config_bytes ? &own->config : NULL;
    const int first = header->numbers[0], second = header->numbers[1];
    void *subject = subject_of(own) ? communicator_borrow(subject_of(own)) : NULL;
    if (subject_of(own) && !subject) return NCCL_INVALID_USAGE;
    cuda_CtxSetCurrent(own->context);
    switch (header->kind) {
    case STEP_JOIN:
        return nccl.CommInitRankScalable(&own->real, first, second,
                                         (int)(header->list_bytes / sizeof(nccl_id)), own->list,
                                         config);
    case STEP_SPLIT: return nccl.CommSplit(subject, first, second, &own->real, config);
    case STEP_SHRINK:
        return nccl.CommShrink(subject, own->list, (int)(header->list_bytes / sizeof(int)),
                               &own->real, config, first);
    case STEP_FINALIZE: return nccl.CommFinalize(subject);
    case STEP_DESTROY: return communicator_finish(own->own, nccl.CommDestroy);
    default: return communicator_finish(own->own, nccl.CommAbort);
    }
}

// Only a join is left unfinished, so that a program can give up on a rank that never comes.
static step_result end_step(step *own) {
    const step_header *header = &own->header;
    step_result result = {own->status, header->kind == STEP_FINALIZE, header->numbers[0],
                          header->numbers[1]};
    if (subject_of(own)) {
        result.status = communicator_settle(subject_of(own), result.status);
        communicator_give_back(subject_of(own));
    }
    if (result.status == NCCL_IN_PROGRESS && header->kind != STEP_JOIN) result.status = 0;
    if (result.status && result.status != NCCL_IN_PROGRESS) {
        nccl_tell_last_error();
        return result;
    }
    if (!own->real) return result;
    result.exists = true;
    if (header->kind != STEP_JOIN) {
        nccl.CommCount(own->real, &result.ranks);
        nccl.CommUserRank(own->real, &result.rank);
    }
    communicator_begin(own->own, own->real);
    return result;
}

static void *run_job(void *context) {
    job *own = context;
    const bool is_group = own->count > 1;
    if (is_group) nccl.GroupStart();
    for (size_t i = 0; i < own->count; i++) own->steps[i].status = begin_step(&own->steps[i]);
    const int ended = is_group ? nccl.GroupEnd() : 0;
    text results = {0};
    for (size_t i = 0; i < own->count; i++) {
        if (!own->steps[i].status) own->steps[i].status = ended;
        const step_result result = end_step(&own->steps[i]);
        put_bytes(&results, &result, sizeof result);
    }
    watcher_answer(own->sequence, results.failed ? OUT_OF_MEMORY : 0, false, &results);
    text_release(&results);
    release_job(own);
    return NULL;
}

// ---- On the submitting thread ----

static const char *get_name(decoder *in) {
    const char *name = get_string(in);
    return *name ? strdup(name) : NULL;
}

static communicator *find_communicator(host *self, request *asked, uint32_t handle) {
    communicator *found = find_handle(self, asked, handle, COMMUNICATOR)->communicator;
    asked->in.failed |= !found;
    return found;
}

static int read_step(host *self, request *asked, step *out) {
    decoder *in = &asked->in;
    step_header *header = &out->header;
    get_bytes(in, header, sizeof *header);
    if (fail_if(in, header->kind >= STEP_KINDS || header->device >= (uint32_t)self->gpu_count ||
                        header->list_bytes > MOST_STEP_LIST_BYTES ||
                        header->config_bytes > NCCL_CONFIG_BYTES))
        return INVALID_VALUE;
    if (!(out->list = malloc(header->list_bytes + 1))) return OUT_OF_MEMORY;
    get_bytes(in, out->list, header->list_bytes);
    get_bytes(in, &out->config, header->config_bytes);
    out->config.size = header->config_bytes;
    out->config.net_name = get_name(in);
    out->config.name = get_name(in);
    const int entered = enter_device(self, (int)header->device);
    if (entered) return entered;
    out->context = self->gpus[header->device].context;
    if (header->kind == STEP_SPLIT || header->kind == STEP_SHRINK)
        out->parent = find_communicator(self, asked, header->parent);
    if (!makes_communicator(header->kind)) {
        out->own = find_communicator(self, asked, header->handle);
        return 0;
    }
    out->own = communicator_create(header->handle, header->ticket, out->context);
    renew_handle(self, asked, header->handle, COMMUNICATOR)->communicator = out->own;
    return out->own ? 0 : OUT_OF_MEMORY;
}

int host_communicators(host *self, request *asked) {
    const uint32_t count = get_count(&asked->in);
    if (fail_if(&asked->in, count > MOST_STEPS || !wants_reply(asked) || !nccl.GroupStart))
        return INVALID_VALUE;
    job *own = calloc(1, sizeof *own + count * sizeof(step));
    if (!own) return OUT_OF_MEMORY;
    *own = (job){.sequence = asked->header.sequence, .count = count};
    int status = 0;
    for (size_t i = 0; i < count && !status; i++) status = read_step(self, asked, &own->steps[i]);
    if (!status && !is_well_formed(asked)) status = INVALID_VALUE;
    forbid_parking(); // NCCL may show a buffer to other processes, and does not say which.
    pthread_t thread;
    if (!status && !thread_start(&thread, run_job, own)) status = OUT_OF_MEMORY;
    if (status) {
        release_job(own);
        return status;
    }
    pthread_detach(thread);
    asked->is_answered = true; // The thread will.
    return 0;
}
