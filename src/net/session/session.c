#include "net/session/session.h"

wick_status expel(session *self, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status_set_message_v(format, arguments);
    va_end(arguments);
    status_add_context("the worker ended the connection at message %u", self->last_sequence);
    channel_close(self->line, wick_error_message());
    return channel_status(self->line);
}

wick_status request_release(request *asked) {
    const bool was_held = asked->is_held;
    asked->is_held = false;
    return was_held ? channel_finish(asked->from->line) : WICK_OK;
}

wick_status end_of_fields(request *asked) {
    return is_fully_read(&asked->in) ? request_release(asked)
                                     : expel(asked->from, "it is malformed");
}

// ---- The session's own requests ----

static wick_status serve_describe(const session *self, request *asked) {
    const worker_options *options = self->options;
    text *out = &asked->answer;
    TRY(end_of_fields(asked));
    text_print(out, "wick %s, %s\n\n", WICK_VERSION,
               options->encrypts ? "over TLS 1.3" : "with no encryption");
    for (const service *const *each = options->services; *each; each++)
        if ((*each)->describe) (*each)->describe(out);
    clients_describe(self->clients, options->idle_after, out);
    if (options->memory_limit != UINT64_MAX)
        text_print(out, "Each may hold %.1f MB.\n", (double)options->memory_limit / 1e6);
    if (options->total_memory)
        text_print(out, "All together may hold %.1f MB of each GPU.\n",
                   (double)options->total_memory / 1e6);
    put_u8(out, '\0');
    return WICK_OK;
}

static wick_status serve_open(session *self, request *asked) {
    if (self->service) return expel(self, "a device is open already");
    const char *name = get_string(&asked->in);
    const service *const *found = self->options->services;
    while (*found && strcmp((*found)->name, name) != 0) found++;
    const wick_status status =
        *found ? (*found)->open(asked, &self->state)
               : FAIL(WICK_UNSUPPORTED, "this worker does not serve %.32s", name);
    if (status == WICK_OK) {
        self->service = *found;
        return WICK_OK;
    }
    clients_vacate_seat(self->clients, self->record);
    // A client that is refused will leave, and the log should say why. The first clause is enough.
    const char *reason = wick_error_message();
    if (channel_is_sound(self->line)) record_ending(self->record, reason, strcspn(reason, ";\n"));
    return status;
}

// ---- Serving ----

static wick_status dispatch(session *self, request *asked) {
    const frame_header *header = &asked->header;
    if (header->sequence != ++self->last_sequence)
        return expel(self, "its number is %u", header->sequence);
    if (header->flags > FRAME_WANTS_REPLY) return expel(self, "it is malformed");
    // Only this thread writes the count, so it needs no atomic addition.
    atomic_store_explicit(&self->record->messages, self->record->messages + 1,
                          memory_order_relaxed);
    if (self->profile) profile_act_for(header->call);

    if (!self->service && header->kind != MESSAGE_DESCRIBE && header->kind != MESSAGE_OPEN)
        return expel(self, "no device is open");
    if (header->kind >= MESSAGE_FIRST_OF_SERVICE) return self->service->serve(self->state, asked);
    if (header->kind < MESSAGE_DESCRIBE || header->kind >= MESSAGE_DONE)
        return expel(self, "its kind, %u, is unknown", header->kind);
    if (header->bulk_size || (!wants_reply(asked) && header->kind != MESSAGE_START_PROFILE))
        return expel(self, "it is malformed");
    switch (header->kind) {
    case MESSAGE_DESCRIBE: return serve_describe(self, asked);
    case MESSAGE_OPEN: return serve_open(self, asked);
    case MESSAGE_READ_CLOCK: return serve_read_clock(asked);
    case MESSAGE_START_PROFILE: return serve_start_profile(self, asked);
    default: return serve_stop_profile(self, asked);
    }
}

static wick_status reply(session *self, const request *asked, wick_status status) {
    if (status == WICK_OK) status = text_status(&asked->answer);
    text *out = channel_begin_reply(self->line, MESSAGE_DONE, asked->header.sequence);
    put_status(out, status);
    if (status == WICK_OK) put_bytes(out, asked->answer.data, asked->answer.length);
    if (channel_end(self->line, NULL, 0, NULL) != WICK_OK)
        return expel(self, "%s", wick_error_message());
    return channel_flush(self->line);
}

wick_status session_serve_next(session *self) {
    frame arrived;
    TRY(channel_receive(self->line, &arrived));
    request asked = {.from = self, .header = arrived.header, .in = arrived.body, .is_held = true};
    const wick_status status = dispatch(self, &asked);
    request_release(&asked);
    if (self->service && self->service->after_request)
        self->service->after_request(self->state, &asked, status);
    if (wants_reply(&asked) && !asked.is_answered && channel_is_sound(self->line))
        reply(self, &asked, status);
    text_release(&asked.answer);
    return channel_status(self->line);
}

wick_status session_run(session *self) {
    for (;;) TRY(session_serve_next(self));
}

void session_release(session *self) {
    wick_profile_destroy(self->profile);
    if (self->service && self->service->close) self->service->close(self->state);
}
