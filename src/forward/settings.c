#include "forward/settings.h"

#include "forward/messages.h"
#include "net/session/client.h"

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
