#include "support/base/status.h"

#include <stdio.h>
#include <string.h>

enum { PIECE_SIZE = STATUS_MESSAGE_SIZE / 4 };

static _Thread_local failure_record latest;

const char *wick_status_name(wick_status status) {
#define NAME(name, text) text,
    static const char *const names[] = {WICK_STATUSES(NAME)};
#undef NAME
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

const char *wick_error_message(void) {
    return latest.message;
}

wick_reason wick_error_reason(void) {
    return latest.reason;
}

ptrdiff_t wick_error_argument(void) {
    return (ptrdiff_t)latest.argument_plus_one - 1;
}

ptrdiff_t wick_error_position(void) {
    return latest.position_count > 0 ? (ptrdiff_t)latest.positions[0].position : -1;
}

failure_record *status_failure(void) {
    return &latest;
}

void status_set_message_v(const char *format, va_list arguments) {
    // The old message may be one of the arguments.
    char fresh[STATUS_MESSAGE_SIZE];
    vsnprintf(fresh, sizeof fresh, format, arguments);
    memset(&latest, 0, offsetof(failure_record, message));
    latest.notes_start = strlen(fresh);
    memcpy(latest.message, fresh, latest.notes_start + 1);
}

void status_set_message(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status_set_message_v(format, arguments);
    va_end(arguments);
}

// What does not fit is cut from the end of the message, so offsets stop there too.
static size_t clipped(size_t offset) {
    return offset < STATUS_MESSAGE_SIZE ? offset : STATUS_MESSAGE_SIZE - 1;
}

// Inserts text before the notes, and gives the offset of its end.
static size_t insert(size_t at, const char *text) {
    char fresh[STATUS_MESSAGE_SIZE];
    const size_t length = strlen(text);
    if (snprintf(fresh, sizeof fresh, "%.*s%s%s", (int)at, latest.message, text,
                 latest.message + at) < 0)
        return at;
    memcpy(latest.message, fresh, strlen(fresh) + 1);
    latest.notes_start = clipped(latest.notes_start + length);
    if (at <= latest.cause_start) latest.cause_start = clipped(latest.cause_start + length);
    for (size_t i = 0; i < latest.position_count; i++) {
        named_position *named = &latest.positions[i];
        if (named->start < at) continue;
        named->start = clipped(named->start + length);
        named->end = clipped(named->end + length);
    }
    return clipped(at + length);
}

static size_t insert_position(size_t at, size_t position) {
    char text[32];
    snprintf(text, sizeof text, "position %zu", position);
    const size_t end = insert(at, text);
    if (latest.position_count == STATUS_MOST_POSITIONS) return end;
    size_t slot = latest.position_count++;
    for (; slot > 0 && latest.positions[slot - 1].start > at; slot--)
        latest.positions[slot] = latest.positions[slot - 1];
    latest.positions[slot] = (named_position){position, at, end};
    return end;
}

static size_t insert_label(size_t at, argument_label label) {
    char text[80];
    snprintf(text, sizeof text, "'%.64s'%s", label.name, label.is_list ? " at " : "");
    const size_t end = insert(at, text);
    return label.is_list ? insert_position(end, label.position) : end;
}

void status_add_context(const char *format, ...) {
    char context[PIECE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    insert(insert(0, context), ": ");
}

void status_add_position(size_t position) {
    insert(insert_position(0, position), ": ");
}

void status_add_operator(const char *name, bool in_place) {
    status_add_context("%s%s", name, in_place ? "_" : "");
    latest.operator_name = name;
}

void status_add_note(const char *format, ...) {
    const size_t length = strlen(latest.message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(latest.message + length, sizeof latest.message - length, format, arguments);
    va_end(arguments);
}

void status_set_argument(argument_label label, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status_set_message_v(format, arguments);
    va_end(arguments);
    insert_label(0, label);
    latest.cause_start = 0;
    latest.argument_plus_one = label.index + 1;
}

void status_add_argument(argument_label label) {
    insert(insert_label(0, label), ": ");
    latest.argument_plus_one = label.index + 1;
}

void status_append_argument(argument_label label, const char *text) {
    insert(insert_label(latest.notes_start, label), text);
}

const char *status_message_after_position(void) {
    const named_position *first = &latest.positions[0];
    const bool leads = latest.position_count > 0 && first->start == 0;
    return latest.message + (leads ? clipped(first->end + strlen(": ")) : 0);
}
