#include "support/base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Makes room for `extra` more bytes and a terminator.
static bool reserve(text *out, size_t extra) {
    if (out->failed) return false;
    if (out->data && extra < out->capacity - out->length) return true;
    const size_t capacity = 2 * (out->length + extra) + 64;
    char *grown = extra < SIZE_MAX / 4 ? realloc(out->data, capacity) : NULL;
    out->failed = !grown;
    if (!grown) return false;
    out->data = grown;
    out->capacity = capacity;
    return true;
}

void text_append(text *out, const char *bytes, size_t length) {
    if (!reserve(out, length)) return;
    if (length) memcpy(out->data + out->length, bytes, length);
    out->length += length;
    out->data[out->length] = '\0';
}

void text_print_v(text *out, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    char brief[256];
    const int length = vsnprintf(brief, sizeof brief, format, arguments);
    if (length < 0) {
        out->failed = true;
    } else if ((size_t)length < sizeof brief) {
        text_append(out, brief, length);
    } else if (reserve(out, length)) {
        out->length += vsnprintf(out->data + out->length, (size_t)length + 1, format, again);
    }
    va_end(again);
}

void text_print(text *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_print_v(out, format, arguments);
    va_end(arguments);
}

wick_status text_status(const text *out) {
    return out->failed ? FAIL_NO_MEMORY() : WICK_OK;
}

void text_release(text *out) {
    free(out->data);
    *out = (text){0};
}
