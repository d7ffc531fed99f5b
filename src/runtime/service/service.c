#include "runtime/service/service.h"

#include "runtime/api/devices.h"
#include "runtime/cpu/background.h"
#include "runtime/device/device.h"
#include "runtime/service/internal.h"
#include "support/base/numbers.h"
#include "support/base/table.h"

#include <stdio.h>
#include <stdlib.h>

wick_status make_slot(graph_session *self, void *table, size_t *count, size_t size, uint32_t number,
                      uint32_t most) {
    if (number == 0 || number >= most) return expel(self->session, "%u is no handle", number);
    return table_reach(table, count, size, number) ? WICK_OK
                                                   : expel(self->session, "out of memory");
}

// ---- What the client hears of only when it next waits ----

void keep_fault(graph_session *self, wick_status status) {
    if (status == WICK_OK || self->fault != WICK_OK) return;
    self->fault = status;
    self->fault_record = *status_failure();
}

wick_status take_fault(graph_session *self) {
    const wick_status fault = self->fault;
    self->fault = WICK_OK;
    if (fault == WICK_OK) return WICK_OK;
    *status_failure() = self->fault_record;
    status_add_context("an earlier call failed");
    return fault;
}

void push_counts(graph_session *self) {
    const wick_statistics now = wick_stats(), before = self->reported;
    if (now.compiles == before.compiles && now.launches == before.launches) return;
    text *out = channel_begin_push(self->session->line, REMOTE_COUNTS);
    PUT_EACH(uint64_t, out, now.compiles - before.compiles, now.launches - before.launches);
    channel_end(self->session->line, NULL, 0, NULL);
    self->reported = now;
}

static void after_request(void *state, const request *asked, wick_status status) {
    if (wants_reply(asked))
        push_counts(state);
    else
        keep_fault(state, status);
}

// ---- Serving ----

static wick_status serve_synchronize(graph_session *self, request *asked) {
    TRY(end_of_fields(asked));
    keep_fault(self, wick_synchronize(self->device, NULL));
    return take_fault(self);
}

static request_handler *const handlers[] = {
    [REMOTE_ALLOCATE] = serve_allocate,       [REMOTE_FREE] = serve_free,
    [REMOTE_UPLOAD] = serve_upload,           [REMOTE_DOWNLOAD] = serve_download,
    [REMOTE_SYNCHRONIZE] = serve_synchronize, [REMOTE_DEFINE] = serve_define,
    [REMOTE_FORGET] = serve_forget,           [REMOTE_CALL] = serve_call,
    [REMOTE_COMBINED] = serve_combined,       [REMOTE_PROBE] = serve_probe,
};

static wick_status serve(void *state, request *asked) {
    const uint16_t kind = asked->header.kind;
    if (kind >= COUNT_OF(handlers)) return expel(asked->from, "its kind, %u, is unknown", kind);
    if (asked->header.bulk_size && kind != REMOTE_UPLOAD)
        return expel(asked->from, "it is malformed");
    return handlers[kind](state, asked);
}

// ---- Opening and closing ----

wick_status graph_service_lend(request *asked, wick_device *device, void **out_state) {
    graph_session *self = *out_state = calloc(1, sizeof *self);
    if (!self) {
        wick_device_close(device);
        return FAIL_NO_MEMORY();
    }
    session *own = self->session = asked->from;
    self->device = device;
    self->pool = (memory_pool){device, own->record, .limit = own->options->memory_limit};
    self->reported = wick_stats();
    snprintf(own->record->device, sizeof own->record->device, "%.16s", device->name);
    put_string(&asked->answer, device->name);
    put_string(&asked->answer, device->description);
    PUT_EACH(uint64_t, &asked->answer, device->kind, device->cache_bytes, self->pool.limit);
    return WICK_OK;
}

// Before the device is opened, since idle guests may have to make way for its context. A failure is
// left for wick_device_open to explain.
static gpu_share share_gpu(const session *own, const char *name) {
    gpu_share share = {0};
    const char *colon = strchr(name, ':');
    const long ordinal = colon ? strtol(colon + 1, NULL, 10) : 0;
    if (strcmp(name, "cpu") != 0 && ordinal >= 0 && ordinal < cuda_gpu_count())
        share_open(own, (int)ordinal, &share);
    return share;
}

static wick_status open_service(request *asked, void **out_state) {
    char name[64];
    snprintf(name, sizeof name, "%s", get_string(&asked->in));
    TRY(end_of_fields(asked));
    // A worker that reached other machines for its clients would be a way past their firewalls.
    if (strncmp(name, REMOTE_SCHEME, strlen(REMOTE_SCHEME)) == 0)
        return FAIL(WICK_INVALID, "a worker lends only its own devices");
    TRY(clients_take_seat(asked->from->clients, asked->from->record));
    wick_device *device;
    const gpu_share share = share_gpu(asked->from, name);
    TRY(wick_device_open(*name ? name : NULL, &device));
    TRY(graph_service_lend(asked, device, out_state));
    if (device->kind == kDLCUDA) ((graph_session *)*out_state)->pool.share = share;
    return WICK_OK;
}

static void close_service(void *state) {
    graph_session *self = state;
    for (size_t i = 0; i < self->function_count; i++) wick_function_destroy(self->functions[i]);
    for (size_t i = 0; i < self->block_count; i++) wick_free(self->device, self->blocks[i].memory);
    for (size_t i = 0; i < MOST_NESTED_CALLS; i++) arena_release(&self->calls[i].memory);
    memory_pool_release(&self->pool);
    if (self->staging) self->device->operations->free_pinned(self->device, self->staging);
    wick_device_close(self->device);
    free(self->functions);
    free(self->blocks);
    free(self);
}

static void describe(text *out) {
    text_print(out, "Devices\n");
    devices_describe(out);
    text_print(out, "\n");
}

// The process ends with _exit, so it is here that a kernel being compiled gets to reach the cache.
const service graph_service = {.name = GRAPH_SERVICE,
                               .open = open_service,
                               .serve = serve,
                               .after_request = after_request,
                               .close = close_service,
                               .describe = describe,
                               .before_exit = orders_finish};
