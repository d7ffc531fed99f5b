// Stretches of a binary that nobody has vouched for. Nothing in one is aligned.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct bytes {
    const uint8_t *data;
    uint64_t size;
} bytes;

static inline bool bytes_hold(bytes whole, uint64_t offset, uint64_t size) {
    return offset <= whole.size && size <= whole.size - offset;
}

// As much of that stretch as is there.
static inline bytes bytes_part(bytes whole, uint64_t offset, uint64_t size) {
    if (offset > whole.size) offset = whole.size;
    return (bytes){whole.data + offset, size < whole.size - offset ? size : whole.size - offset};
}

static inline bytes bytes_from(bytes whole, uint64_t offset) {
    return bytes_part(whole, offset, UINT64_MAX);
}

static inline bool bytes_start_with(bytes whole, const char *text) {
    return whole.size >= strlen(text) && memcmp(whole.data, text, strlen(text)) == 0;
}

// A little-endian number of up to 8 bytes, or 0 past the end.
static inline uint64_t bytes_number(bytes whole, uint64_t offset, size_t size) {
    uint64_t number = 0;
    if (bytes_hold(whole, offset, size)) memcpy(&number, whole.data + offset, size);
    return number;
}
