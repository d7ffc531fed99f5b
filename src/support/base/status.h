// Errors: a status code, and a message in thread-local storage that callers add context to.
#pragma once

#include <stdarg.h>
#include <wick/wick.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

enum { STATUS_MESSAGE_SIZE = 4096 };

void status_set_message(const char *format, ...) PRINTF_LIKE(1);
void status_set_message_v(const char *format, va_list arguments);
void status_add_context(const char *format, ...) PRINTF_LIKE(1);

// Sets the message, and gives the status. A macro, so that static analysis sees the value.
#define FAIL(status, ...) (status_set_message(__VA_ARGS__), (wick_status)(status))
#define FAIL_NO_MEMORY() FAIL(WICK_NO_MEMORY, "out of memory")

// Returns from the calling function if `call` fails.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const wick_status tried_ = (call);                                                         \
        if (tried_ != WICK_OK) return tried_;                                                      \
    } while (0)

// As TRY, and puts "context: " before the message.
#define TRY_IN(call, ...)                                                                          \
    do {                                                                                           \
        const wick_status tried_ = (call);                                                         \
        if (tried_ != WICK_OK) return status_add_context(__VA_ARGS__), tried_;                     \
    } while (0)
