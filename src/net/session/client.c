#include "net/session/client.h"

#include "net/wire/sockets.h"

#include <stdio.h>

wick_status next_reply(channel *line, frame *reply) {
    TRY(channel_await(line, reply->header.sequence, reply));
    const wick_status status =
        reply->header.kind == MESSAGE_DONE ? get_status(&reply->body) : WICK_OK;
    if (status == WICK_OK) return WICK_OK;
    TRY(channel_finish(line));
    status_add_context("%s", channel_name(line));
    return status;
}

wick_status ask(channel *line, frame *out_reply) {
    TRY(channel_end(line, NULL, 0, &out_reply->header.sequence));
    return next_reply(line, out_reply);
}

wick_status finish_reply(channel *line, const frame *reply, uint16_t kind) {
    if (reply->header.kind != kind || !is_fully_read(&reply->body))
        channel_close(line, "a reply is malformed");
    TRY(channel_finish(line));
    return channel_status(line);
}

wick_status session_connect(const char *name, channel **out_line, const char **out_device) {
    if (strncmp(name, REMOTE_SCHEME, strlen(REMOTE_SCHEME)) == 0) name += strlen(REMOTE_SCHEME);
    const size_t length = strcspn(name, "/");
    char url[CHANNEL_MAX_NAME];
    if (length + sizeof REMOTE_SCHEME > sizeof url)
        return FAIL(WICK_INVALID, "the worker's address is too long");
    snprintf(url, sizeof url, REMOTE_SCHEME "%.*s", (int)length, name);
    *out_device = name + length + (name[length] == '/');
    return greet_worker(url + strlen(REMOTE_SCHEME), url, out_line);
}

text *session_begin_open(channel *line, const char *service_name) {
    text *out = channel_begin(line, MESSAGE_OPEN, FRAME_WANTS_REPLY);
    put_string(out, service_name);
    return out;
}

static wick_status ask_for_description(channel *line, text *out) {
    frame reply;
    channel_begin(line, MESSAGE_DESCRIBE, FRAME_WANTS_REPLY);
    TRY(ask(line, &reply));
    text_print(out, "%s", get_string(&reply.body));
    TRY(finish_reply(line, &reply, MESSAGE_DONE));
    return text_status(out);
}

wick_status session_describe(const char *name, text *out) {
    channel *line;
    TRY(session_connect(name, &line, &name));
    const wick_status status = ask_for_description(line, out);
    channel_destroy(line);
    return status;
}
