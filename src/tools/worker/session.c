#include "runtime/device/device.h"
#include "support/base/numbers.h"
#include "support/base/table.h"
#include "tools/worker/requests.h"

#include <stdio.h>
#include <stdlib.h>

wick_status expel(session *self, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status_set_message_v(format, arguments);
    va_end(arguments);
    status_add_context("the worker ended the connection at message %u", self->last_sequence);
    channel_close(self->line, wick_error_message());
    return channel_status(self->line);
}

wick_status end_of_fields(session *self, request *asked) {
    if (!is_fully_read(&asked->in)) return expel(self, "it is malformed");
    asked->is_held = false;
    return channel_finish(self->line);
}

wick_status make_slot(session *self, void *table, size_t *count, size_t size, uint32_t number,
                      uint32_t most) {
    if (number == 0 || number >= most) return expel(self, "%u is no handle", number);
    return table_reach(table, count, size, number) ? WICK_OK : expel(self, "out of memory");
}

void keep_fault(session *self, wick_status status) {
    if (status == WICK_OK || self->fault != WICK_OK) return;
    self->fault = status;
    snprintf(self->fault_message, sizeof self->fault_message, "%s", wick_error_message());
}

wick_status take_fault(session *self) {
    const wick_status fault = self->fault;
    self->fault = WICK_OK;
    return fault == WICK_OK ? WICK_OK
                            : FAIL(fault, "an earlier call failed: %s", self->fault_message);
}

void put_counts(session *self, text *out) {
    const wick_statistics now = wick_stats();
    put_u64(out, now.compiles - self->reported.compiles);
    put_u64(out, now.launches - self->reported.launches);
    self->reported = now;
}

// ---- Requests about the device as a whole ----

static wick_status serve_describe(session *self, request *asked) {
    TRY(end_of_fields(self, asked));
    self->host.describe(self->host.context, &asked->answer);
    put_u8(&asked->answer, '\0');
    return WICK_OK;
}

static wick_status serve_open(session *self, request *asked) {
    char name[64];
    snprintf(name, sizeof name, "%s", get_string(&asked->in));
    TRY(end_of_fields(self, asked));
    if (self->device || self->forwarding) return expel(self, "a device is open already");
    TRY(self->host.open(self->host.context, name, &self->device));
    const wick_device *device = self->memory.device = self->device;
    snprintf(self->host.record->device, sizeof self->host.record->device, "%.16s", device->name);
    text *out = &asked->answer;
    put_string(out, device->name), put_string(out, device->description), put_u8(out, device->kind);
    put_u64(out, device->cache_bytes), put_u64(out, self->host.memory_limit);
    return WICK_OK;
}

static wick_status serve_forward(session *self, request *asked) {
    TRY(end_of_fields(self, asked));
    if (self->device || self->forwarding) return expel(self, "a device is open already");
    if (!self->host.admit) return FAIL(WICK_UNSUPPORTED, "this worker does not serve wick exec");
    visit_record *record = self->host.record;
    snprintf(record->device, sizeof record->device, "exec");
    const host_terms terms = {self->host.context, self->host.admit, &record->memory,
                              &record->peak_memory, self->host.memory_limit};
    return host_create(self->line, &terms, &asked->answer, &self->forwarding);
}

static wick_status serve_synchronize(session *self, request *asked) {
    TRY(end_of_fields(self, asked));
    keep_fault(self, wick_synchronize(self->device, NULL));
    return take_fault(self);
}

// ---- Serving ----

enum { NEEDS_NO_DEVICE = 1, HAS_BULK = 2, ALWAYS_ANSWERS = 4, FOR_GUESTS_TOO = 8 };

static const struct {
    request_handler *serve;
    int traits;
} requests[MESSAGE_REQUESTS_END] = {
    [MESSAGE_DESCRIBE] = {serve_describe, NEEDS_NO_DEVICE | ALWAYS_ANSWERS},
    [MESSAGE_OPEN] = {serve_open, NEEDS_NO_DEVICE},
    [MESSAGE_ALLOCATE] = {serve_allocate, 0},
    [MESSAGE_FREE] = {serve_free, 0},
    [MESSAGE_UPLOAD] = {serve_upload, HAS_BULK},
    [MESSAGE_DOWNLOAD] = {serve_download, ALWAYS_ANSWERS},
    [MESSAGE_SYNCHRONIZE] = {serve_synchronize, 0},
    [MESSAGE_DEFINE] = {serve_define, 0},
    [MESSAGE_FORGET] = {serve_forget, 0},
    [MESSAGE_CALL] = {serve_call, 0},
    [MESSAGE_RESUME] = {serve_resume, 0},
    [MESSAGE_STREAM] = {serve_stream, 0},
    [MESSAGE_READ_CLOCK] = {serve_read_clock, ALWAYS_ANSWERS | FOR_GUESTS_TOO},
    [MESSAGE_START_PROFILE] = {serve_start_profile, FOR_GUESTS_TOO},
    [MESSAGE_STOP_PROFILE] = {serve_stop_profile, ALWAYS_ANSWERS | FOR_GUESTS_TOO},
    [MESSAGE_FORWARD] = {serve_forward, NEEDS_NO_DEVICE | ALWAYS_ANSWERS},
};

static wick_status take_up(session *self, const frame_header *header) {
    if (header->sequence != ++self->last_sequence)
        return expel(self, "its number is %u", header->sequence);
    if (header->flags > FRAME_WANTS_REPLY) return expel(self, "it is malformed");
    atomic_store_explicit(&self->host.record->messages, self->host.record->messages + 1,
                          memory_order_relaxed);
    if (self->profile) profile_act_for(header->call);
    return WICK_OK;
}

static wick_status dispatch(session *self, request *asked) {
    const frame_header *header = &asked->header;
    TRY(take_up(self, header));
    if (header->kind >= COUNT_OF(requests) || !requests[header->kind].serve)
        return expel(self, "its kind, %u, is unknown", header->kind);
    const int traits = requests[header->kind].traits;
    if (!self->device && !(traits & NEEDS_NO_DEVICE) &&
        !(self->forwarding && traits & FOR_GUESTS_TOO))
        return expel(self, "no device is open");
    if ((header->bulk_size && !(traits & HAS_BULK)) ||
        (!header->flags && (traits & ALWAYS_ANSWERS)))
        return expel(self, "it is malformed");
    return requests[header->kind].serve(self, asked);
}

static wick_status serve_guest(session *self, const frame *arrived) {
    if (take_up(self, &arrived->header) != WICK_OK)
        channel_finish(self->line);
    else if (host_serve(self->forwarding, arrived) != WICK_OK)
        expel(self, "%s", wick_error_message());
    return channel_status(self->line);
}

static wick_status reply(session *self, const request *asked, wick_status status) {
    if (status == WICK_OK) status = text_status(&asked->answer);
    text *out = channel_begin_reply(self->line, MESSAGE_DONE, asked->header.sequence);
    put_counts(self, out);
    put_status(out, status, wick_error_message());
    if (status == WICK_OK) put_bytes(out, asked->answer.data, asked->answer.length);
    if (channel_end(self->line, NULL, 0, NULL) != WICK_OK)
        return expel(self, "%s", wick_error_message());
    return channel_flush(self->line);
}

wick_status serve_request(session *self) {
    frame arrived;
    TRY(channel_receive(self->line, &arrived));
    if (self->forwarding && arrived.header.kind >= MESSAGE_FIRST_FORWARDED)
        return serve_guest(self, &arrived);
    request asked = {.header = arrived.header, .in = arrived.body, .is_held = true};
    const wick_status status = dispatch(self, &asked);
    if (asked.is_held) channel_finish(self->line);
    if (!(asked.header.flags & FRAME_WANTS_REPLY))
        keep_fault(self, status);
    else if (channel_is_sound(self->line))
        reply(self, &asked, status);
    text_release(&asked.answer);
    return channel_status(self->line);
}

wick_status session_run(session *self) {
    for (;;) TRY(serve_request(self));
}

wick_status session_create(channel *line, const session_host *host, session **out) {
    session *self = *out = calloc(1, sizeof *self);
    if (!self) return FAIL_NO_MEMORY();
    self->line = line, self->host = *host;
    self->memory = (stock){.limit = host->memory_limit, .record = host->record};
    self->reported = wick_stats();
    return WICK_OK;
}

void session_destroy(session *self) {
    if (!self) return;
    wick_profile_destroy(self->profile);
    for (size_t i = 0; i < self->function_count; i++) wick_function_destroy(self->functions[i]);
    for (size_t i = 0; i < self->block_count; i++) wick_free(self->device, self->blocks[i].memory);
    for (size_t i = 0; i < MOST_NESTED_CALLS; i++) arena_release(&self->calls[i].memory);
    stock_release(&self->memory);
    if (self->staging) self->device->operations->free_pinned(self->device, self->staging);
    wick_device_close(self->device);
    free(self->functions), free(self->blocks);
    free(self);
}
