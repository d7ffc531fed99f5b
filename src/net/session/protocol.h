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
    MESSAGE_DONE,   // status, then the fields above
    MESSAGE_EVENTS, // events

    // A session has only one service, so every service numbers its own messages from here.
    MESSAGE_FIRST_OF_SERVICE
};

// A failure goes with this thread's reason and message.
static inline void put_status(text *out, wick_status status) {
    put_u8(out, status);
    if (status == WICK_OK) return;
    put_u8(out, wick_error_reason());
    put_string(out, wick_error_message());
}

// A failure becomes this thread's error.
static inline wick_status get_status(decoder *in) {
#define A_BYTE(name) 0,
    enum { REASON_COUNT = sizeof(char[]){WICK_REASONS(A_BYTE)} };
#undef A_BYTE
    const wick_status status = get_below(in, WICK_CONNECTION + 1);
    if (status == WICK_OK) return WICK_OK;
    const wick_reason reason = get_below(in, REASON_COUNT);
    return FAIL_BECAUSE(status, reason, "%s", get_string(in));
}
