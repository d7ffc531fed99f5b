// The fields of a message: little-endian numbers of fixed width, and strings.
//
// Failures stick, on both sides, so one check at the end is enough. wick runs only on little-endian
// machines, where a number's bytes are already in order.
#pragma once

#include "support/base/text.h"

#include <string.h>

static inline void put_bytes(text *out, const void *from, size_t size) {
    if (size >= out->capacity - out->length) {
        text_append(out, from, size);
    } else if (size) {
        memcpy(out->data + out->length, from, size);
        out->length += size;
    }
}

typedef struct decoder {
    const char *at;
    size_t left;
    bool failed;
} decoder;

// Gives whether the decoder has failed, now or before.
static inline bool fail_if(decoder *in, bool is_malformed) {
    in->failed |= is_malformed;
    return in->failed;
}

// The next bytes, which are not aligned, or NULL.
static inline const char *take_bytes(decoder *in, size_t size) {
    if (fail_if(in, size > in->left)) return NULL;
    in->at += size;
    in->left -= size;
    return in->at - size;
}

// Zeros, past the end.
static inline void get_bytes(decoder *in, void *to, size_t size) {
    const char *from = take_bytes(in, size);
    if (from && size) memcpy(to, from, size);
    if (!from && size) memset(to, 0, size);
}

#define DEFINE_FIELD(name, type)                                                                   \
    static inline void put_##name(text *out, type value) {                                         \
        put_bytes(out, &value, sizeof value);                                                      \
    }                                                                                              \
    static inline type get_##name(decoder *in) {                                                   \
        type value;                                                                                \
        get_bytes(in, &value, sizeof value);                                                       \
        return value;                                                                              \
    }
DEFINE_FIELD(u8, uint8_t)
DEFINE_FIELD(u32, uint32_t)
DEFINE_FIELD(u64, uint64_t)
DEFINE_FIELD(i64, int64_t)
DEFINE_FIELD(f64, double)
#undef DEFINE_FIELD

// Several fields of one type, in order.
#define PUT_EACH(type, out, ...) put_bytes(out, (type[]){__VA_ARGS__}, sizeof(type[]){__VA_ARGS__})

// A choice among `count`, or else 0 and a failure.
static inline uint8_t get_below(decoder *in, unsigned count) {
    const uint8_t value = get_u8(in);
    return fail_if(in, value >= count) ? 0 : value;
}

// The length of a list whose items take at least a byte each, so that a false one allocates
// nothing.
static inline uint32_t get_count(decoder *in) {
    const uint32_t count = get_u32(in);
    return fail_if(in, count > in->left) ? 0 : count;
}

static inline void put_string(text *out, const char *string) {
    put_bytes(out, string, strlen(string) + 1);
}

// It lies in the message, and is "" after a failure.
static inline const char *get_string(decoder *in) {
    const char *string = take_bytes(in, (in->left ? strnlen(in->at, in->left) : 0) + 1);
    return string ? string : "";
}

static inline bool is_fully_read(const decoder *in) {
    return !in->failed && in->left == 0;
}
