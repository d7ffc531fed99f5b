// A growing string. Running out of memory sticks, so a writer checks once, with text_status.
#pragma once

#include "support/base/status.h"

// A zeroed text is empty and ready. `data` is NULL until the first append, then NUL-terminated.
typedef struct text {
    char *data;
    size_t length, capacity;
    bool failed;
} text;

void text_append(text *out, const char *bytes, size_t length);
void text_print(text *out, const char *format, ...) PRINTF_LIKE(2);
void text_print_v(text *out, const char *format, va_list arguments);
wick_status text_status(const text *out);
void text_release(text *out);
