#include "forward/host/host.h"

#include "forward/host/activity.h"
#include "forward/host/internal.h"
#include "forward/host/logs.h"
#include "forward/host/offers.h"
#include "forward/host/parking.h"
#include "forward/host/watcher.h"
#include "support/base/numbers.h"
#include "support/base/table.h"

#include <stdio.h>
#include <stdlib.h>

bool is_well_formed(request *asked) {
    return !fail_if(&asked->in, asked->in.left > 0);
}

// ---- Handles ----

static host_object *reject_handle(request *asked) {
    static host_object spare;
    asked->in.failed = true;
    spare = (host_object){0};
    return &spare;
}

host_object *find_handle(host *self, request *asked, uint64_t number, handle_kind kind) {
    return number < self->handle_count && self->handles[number].kind == kind
               ? &self->handles[number]
               : reject_handle(asked);
}

host_object *renew_handle(host *self, request *asked, uint64_t number, handle_kind kind) {
    if (number == 0 || number >= MOST_HANDLES ||
        !table_reach(&self->handles, &self->handle_count, sizeof *self->handles, number))
        return reject_handle(asked);
    host_object *own = &self->handles[number];
    free(own->function.name);
    free(own->function.offsets);
    free(own->scalars);
    free(own->image);
    descriptor_release(self, own->descriptor);
    offer_withdraw(own->offer);
    *own = (host_object){.kind = kind, .storage = own->storage};
    return own;
}

CUstream find_stream(host *self, request *asked, uint64_t number) {
    return number ? find_handle(self, asked, number, STREAM_HANDLE)->real : NULL;
}

bool timing_begins(host *self, CUstream stream, const char *name, double bytes) {
    return profile_is_on() && profile_wants_cuda() &&
           gpu_timer_begin(&self->gpus[self->current], stream, name, bytes);
}

void timing_ends(host *self, bool began, CUstream stream, int status) {
    if (began) gpu_timer_end(&self->gpus[self->current], stream, status == 0);
}

// ---- Events ----

// The watcher's own event is recorded before the guest's. So work that waits for the guest's is
// behind both, and the guest never hears of that work before it hears of the event.
int host_record(host *self, request *asked) {
    CUstream stream = find_stream(self, asked, get_u32(&asked->in));
    const uint32_t number = get_u32(&asked->in), flags = get_u32(&asked->in);
    const uint64_t ticket = get_u64(&asked->in);
    CUevent event = find_handle(self, asked, number, EVENT)->real;
    if (!is_well_formed(asked)) return INVALID_VALUE;
    if (ticket)
        watch(self, stream, (action){.kind = ACTION_PASS, .ticket = ticket, .number = number});
    return cuda_EventRecordWithFlags(event, stream, flags);
}

int host_await(host *self, request *asked) {
    const int what = get_below(&asked->in, AWAIT_KINDS);
    const uint64_t which = get_u64(&asked->in);
    CUstream stream = what == AWAIT_STREAM ? find_stream(self, asked, which) : NULL;
    asked->in.failed |= !wants_reply(asked);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    request_release(asked);
    action answer = {.kind = ACTION_ANSWER, .number = asked->header.sequence};
    if (what == AWAIT_DEVICE) answer.status = cuda_CtxSynchronize();
    if (what == AWAIT_STREAM)
        watch(self, stream, answer);
    else
        watch_after(what == AWAIT_TICKET ? which : 0, answer);
    asked->is_answered = true; // The watcher will.
    return 0;
}

// ---- Serving ----

// A request that is NO_WORK is served while memory is parked, and leaves the guest idle.
enum { BEFORE_START = 1, HAS_BULK = 2, NO_WORK = 4 };

static const struct {
    handler *serve;
    const char *name;
    int traits;
} handlers[FORWARD_REQUESTS_END - FORWARD_START] = {
#define ROW(kind, ...) [FORWARD_##kind - FORWARD_START] = {__VA_ARGS__}
    ROW(START, host_start, "cuInit", BEFORE_START),
    ROW(COUNT, host_count, "nvmlInit", BEFORE_START),
    ROW(ENVIRONMENT, host_environment, "setting a variable", BEFORE_START),
    ROW(CALL, host_call, "a call", BEFORE_START),
    ROW(TEXT, host_text, "an error's name", BEFORE_START),
    ROW(SCALARS, host_scalars, "cudnnBackendExecute", 0),
    ROW(RESERVE, host_reserve, "cudaMalloc", 0),
    ROW(MAP, host_map, "cudaMalloc", 0),
    ROW(UNMAP, host_unmap, "cudaFree", NO_WORK),
    ROW(ALLOCATE, host_allocate, "cudaMalloc", 0),
    ROW(FREE, host_free, "cudaFree", NO_WORK),
    ROW(UPLOAD, host_upload, "a copy to the GPU", HAS_BULK),
    ROW(DOWNLOAD, host_download, "a copy from the GPU", 0),
    ROW(RECORD, host_record, "cudaEventRecord", NO_WORK),
    ROW(AWAIT, host_await, "a synchronisation", NO_WORK),
    ROW(IMAGE, host_image, "sending a module", HAS_BULK),
    ROW(LOAD, host_load, "cuModuleLoadData", 0),
    ROW(FUNCTION, host_function, "cuModuleGetFunction", 0),
    ROW(VARIABLE, host_variable, "cuModuleGetGlobal", 0),
    ROW(LAUNCH, host_launch, "a launch", 0),
    ROW(DESCRIPTOR, host_descriptor, "a call on a descriptor of cuDNN's", 0),
    ROW(FINGERPRINT, host_fingerprint, "a fingerprint", BEFORE_START),
    ROW(NCCL_START, host_nccl_start, "starting NCCL", 0),
    ROW(COMMUNICATORS, host_communicators, "making or ending a communicator", 0),
    ROW(GROUP, host_group, "a group of NCCL's", 0),
    ROW(ABORT, host_abort, "ncclCommAbort", BEFORE_START),
    ROW(TRACE, host_trace, "cuptiActivityEnable", NO_WORK),
    ROW(RECORDS, host_records, "cuptiActivityFlushAll", NO_WORK),
    ROW(NODE, host_node, "adding or editing a graph's node", 0),
    ROW(NODES, host_nodes, "listing a graph's nodes", NO_WORK),
    ROW(LINK, host_link, "cuLinkComplete", NO_WORK),
    ROW(OFFER_MEMORY, host_offer_memory, "cudaIpcGetMemHandle", 0),
    ROW(OFFER_EVENT, host_offer_event, "cudaIpcGetEventHandle", NO_WORK),
    ROW(OPEN_MEMORY, host_open_memory, "cudaIpcOpenMemHandle", 0),
    ROW(OPEN_EVENT, host_open_event, "cudaIpcOpenEventHandle", NO_WORK),
    ROW(CLOSE_MEMORY, host_close_memory, "cudaIpcCloseMemHandle", NO_WORK),
#undef ROW
};

static int dispatch(host *self, request *asked) {
    const size_t index = asked->header.kind - FORWARD_START;
    asked->in.failed |= index >= COUNT_OF(handlers);
    self->served.device = get_below(&asked->in, self->gpu_count ? self->gpu_count : 1);
    if (asked->in.failed) return INVALID_VALUE;
    const int traits = handlers[index].traits;
    self->served.name = handlers[index].name;
    asked->in.failed |= asked->header.bulk_size && !(traits & HAS_BULK);
    if (fail_if(&asked->in, !self->gpu_count && !(traits & BEFORE_START))) return INVALID_VALUE;
    const int entered = traits & BEFORE_START ? 0 : enter_request(self, !(traits & NO_WORK));
    return entered ? entered : handlers[index].serve(self, asked);
}

// For the profile, which needs the name before the request has been read.
static const char *peek_name(const request *asked) {
    decoder in = asked->in;
    get_u8(&in); // The device.
    const size_t index = asked->header.kind - FORWARD_START, call = get_u32(&in);
    if (asked->header.kind == FORWARD_CALL && call < CALL_COUNT) return call_table[call].name;
    return index < COUNT_OF(handlers) ? handlers[index].name : "unknown";
}

// A guest's answer is FORWARD_ANSWER, with a status of CUDA's, so the session sends none.
static wick_status serve(void *state, request *asked) {
    host *self = state;
    const span serving = profile_is_on()
                             ? span_open(EVENT_CALL, peek_name(asked), asked->header.bulk_size)
                             : (span){0};
    self->served = (struct served){.name = "it", .is_of_cuda = true};
    logs_forget();
    hold_keeper();
    activity_begin_request();
    const int status = dispatch(self, asked);
    activity_end_request();
    release_keeper();
    request_release(asked);
    span_end(serving,
             status && serving.generation ? FAIL(WICK_DEVICE_FAULT, "status %d", status) : WICK_OK);
    if (asked->in.failed)
        return expel(self->session, "%s is malformed, or has a stale handle", self->served.name);
    if (wants_reply(asked) && !asked->is_answered)
        watcher_answer(asked->header.sequence, status, self->served.reports_earlier,
                       &asked->answer);
    if (!wants_reply(asked) && status)
        watcher_note_failure(self->served.is_of_cuda ? status : UNKNOWN_ERROR, self->served.name,
                             status);
    asked->is_answered = true;
    return asked->answer.failed ? expel(self->session, "out of memory") : WICK_OK;
}

static wick_status open_service(request *asked, void **out_state) {
    static host self;
    TRY(end_of_fields(asked));
    self = (host){.session = asked->from, .current = -1};
    *out_state = &self;
    snprintf(self.session->record->device, sizeof self.session->record->device, "exec");
    TRY(check_driver(&self, &asked->answer));
    TRY(parking_start(&self));
    return watcher_start(self.session->line);
}

const service guest_service = {.name = GUEST_SERVICE, .open = open_service, .serve = serve};
