// The messages that every session has, whatever its service. A change here, or to any service's
// messages, needs a new WIRE_VERSION.
#pragma once

#include "net/wire/greeting.h"

enum {
    // Requests, with their fields, and after the arrow those of their reply.
    MESSAGE_DESCRIBE = FRAME_FIRST_MESSAGE, // -> text
    MESSAGE_OPEN,                           // a service's name, its fields -> its fields
    MESSAGE_READ_CLOCK,                     // -> nanoseconds
    MESSAGE_START_PROFILE,                  // activities
    MESSAGE_STOP_PROFILE,                   // -> MESSAGE_EVENTS..., then warnings

    // The worker's. A reply ends with MESSAGE_DONE, and some have other frames before that.
    MESSAGE_DONE,   // status, message, then the fields above
    MESSAGE_EVENTS, // events

    // A session has only one service, so every service numbers its own messages from here.
    MESSAGE_FIRST_OF_SERVICE
};

static inline void put_status(text *out, wick_status status, const char *message) {
    put_u8(out, status);
    if (status != WICK_OK) put_string(out, message);
}

// A failure becomes this thread's error.
static inline wick_status get_status(decoder *in) {
    const wick_status status = get_below(in, WICK_CONNECTION + 1);
    return status == WICK_OK ? WICK_OK : FAIL(status, "%s", get_string(in));
}
