// Errors. A function returns a status code. The message, and the facts that code may act on, are in
// thread-local storage, where callers add to them on the way out. Nothing reads a message's words.
#pragma once

#include <stdarg.h>
#include <wick/wick.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

enum { STATUS_MESSAGE_SIZE = 4096, STATUS_MOST_POSITIONS = 2 };

// Where a message says "position N", for callers that number a list's positions otherwise.
typedef struct named_position {
    size_t position;
    size_t start, end;
} named_position;

// A message reads "context: context: cause, notes".
typedef struct failure_record {
    wick_reason reason;
    const char *operator_name; // The operator that refused, or NULL.
    size_t argument_plus_one;  // 0 if no one argument is at fault.
    size_t position_count;
    named_position positions[STATUS_MOST_POSITIONS]; // In the order of the message.
    size_t cause_start, notes_start;
    char message[STATUS_MESSAGE_SIZE];
} failure_record;

// This thread's latest failure. A copy can be assigned back, to report it again.
failure_record *status_failure(void);

// These begin a new failure, whose cause is the message.
void status_set_message(const char *format, ...) PRINTF_LIKE(1);
void status_set_message_v(const char *format, va_list arguments);

// These put "context: " before the message.
void status_add_context(const char *format, ...) PRINTF_LIKE(1);
void status_add_position(size_t position);
void status_add_operator(const char *name, bool in_place);
// Appends details that vary from call to call, such as shapes. Failures that differ only in their
// notes and positions are one kind.
void status_add_note(const char *format, ...) PRINTF_LIKE(1);

// An argument as messages name it: "'x'", or "'x' at position 3".
typedef struct argument_label {
    const char *name;
    size_t index;
    bool is_list;
    size_t position;
} argument_label;

// Begins a new failure, "LABEL" and then the formatted text, and blames that argument.
void status_set_argument(argument_label label, const char *format, ...) PRINTF_LIKE(2);
// Puts "LABEL: " before the message, and blames that argument.
void status_add_argument(argument_label label);
// Appends "LABEL" and then `text` to the cause, where a second argument has a part in it.
void status_append_argument(argument_label label, const char *text);

// The message without a leading "position N: ".
const char *status_message_after_position(void);

// Sets the message, and gives the status. A macro, so that static analysis sees the value.
#define FAIL(status, ...) (status_set_message(__VA_ARGS__), (wick_status)(status))
#define FAIL_BECAUSE(status, why, ...)                                                             \
    (status_set_message(__VA_ARGS__), status_failure()->reason = (why), (wick_status)(status))
#define FAIL_IN_ARGUMENT(label, why, ...)                                                          \
    (status_set_argument(label, __VA_ARGS__), status_failure()->reason = (why), WICK_INVALID)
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
        if (tried_ != WICK_OK) {                                                                   \
            status_add_context(__VA_ARGS__);                                                       \
            return tried_;                                                                         \
        }                                                                                          \
    } while (0)
