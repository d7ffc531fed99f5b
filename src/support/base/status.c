#include "support/base/status.h"

#include <stdio.h>
#include <string.h>

static _Thread_local char message[STATUS_MESSAGE_SIZE];

const char *wick_status_name(wick_status status) {
#define NAME(name, text) text,
    static const char *const names[] = {WICK_STATUSES(NAME)};
#undef NAME
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

const char *wick_error_message(void) {
    return message;
}

void status_set_message_v(const char *format, va_list arguments) {
    // The old message may be one of the arguments.
    char fresh[STATUS_MESSAGE_SIZE];
    vsnprintf(fresh, sizeof fresh, format, arguments);
    memcpy(message, fresh, strlen(fresh) + 1);
}

void status_set_message(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status_set_message_v(format, arguments);
    va_end(arguments);
}

void status_add_context(const char *format, ...) {
    char context[STATUS_MESSAGE_SIZE / 4];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    status_set_message("%s: %s", context, message);
}
