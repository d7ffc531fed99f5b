#include "runtime/remote/replies.h"

#include "runtime/device/device.h"
#include "runtime/remote/remote.h"

#include <stdio.h>

wick_status connect_to(const char *name, channel **out_line, const char **out_rest) {
    if (strncmp(name, REMOTE_SCHEME, strlen(REMOTE_SCHEME)) == 0) name += strlen(REMOTE_SCHEME);
    const size_t length = strcspn(name, "/");
    char url[CHANNEL_MAX_NAME];
    if (length + sizeof REMOTE_SCHEME > sizeof url)
        return FAIL(WICK_INVALID, "the worker's address is too long");
    snprintf(url, sizeof url, REMOTE_SCHEME "%.*s", (int)length, name);
    *out_rest = name + length + (name[length] == '/');
    return greet_worker(url + strlen(REMOTE_SCHEME), url, out_line);
}

void get_counts(decoder *in) {
    const uint64_t compiles = get_u64(in), launches = get_u64(in);
    if (compiles) process_counts.compiles += compiles;
    if (launches) process_counts.launches += launches;
}

wick_status next_reply(channel *line, uint32_t sequence, frame *out) {
    TRY(channel_await(line, sequence, out));
    if (out->header.kind != MESSAGE_DONE) return WICK_OK;
    get_counts(&out->body);
    const wick_status status = get_status(&out->body);
    if (status == WICK_OK) return WICK_OK;
    TRY(channel_finish(line));
    return FAIL(status, "%s: %s", channel_name(line), wick_error_message());
}

wick_status ask(channel *line, uint32_t *out_sequence, frame *out) {
    TRY(channel_end(line, NULL, 0, out_sequence));
    return next_reply(line, *out_sequence, out);
}

wick_status finish_reply(channel *line, const frame *reply, uint16_t kind) {
    if (reply->header.kind != kind || !is_fully_read(&reply->body))
        channel_close(line, "a reply is malformed");
    TRY(channel_finish(line));
    return channel_status(line);
}

wick_status ask_and_finish(channel *line) {
    frame reply;
    TRY(ask(line, &(uint32_t){0}, &reply));
    return finish_reply(line, &reply, MESSAGE_DONE);
}
