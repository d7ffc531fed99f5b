#include "forward/settings.h"

#include "forward/messages.h"
#include "net/session/client.h"
#include "support/base/numbers.h"

#include <stdlib.h>

long setting_number(const char *variable) {
    const char *digits = getenv(variable);
    return digits ? strtol(digits, NULL, 10) : 0;
}

static wick_status ask_to_forward(channel *line, int *out_driver_version) {
    frame reply;
    session_begin_open(line, GUEST_SERVICE);
    TRY(ask(line, &reply));
    *out_driver_version = (int)get_u32(&reply.body);
    return finish_reply(line, &reply, MESSAGE_DONE);
}

wick_status reach_host(const char *address, channel **out_line, int *out_driver_version) {
    const char *device;
    TRY(session_connect(address, out_line, &device));
    const wick_status status =
        *device ? FAIL(WICK_INVALID, "CUDA_VISIBLE_DEVICES chooses the GPUs, not '/%s'", device)
                : ask_to_forward(*out_line, out_driver_version);
    if (status != WICK_OK) channel_destroy(*out_line);
    return status;
}

wick_status count_gpus(channel *line, int *out) {
    uint32_t sequence;
    frame reply;
    put_u8(channel_begin(line, FORWARD_COUNT, FRAME_WANTS_REPLY), 0);
    TRY(channel_end(line, NULL, 0, &sequence));
    TRY(channel_await(line, sequence, &reply));
    decoder *in = &reply.body;
    take_bytes(in, 2 * sizeof(uint32_t)); // The statuses.
    get_string(in);
    take_bytes(in, get_count(in));
    *out = (int)max_i64((int32_t)get_u32(in), 0);
    return finish_reply(line, &reply, FORWARD_ANSWER);
}
