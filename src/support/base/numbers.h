// Small arithmetic that everything needs.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static inline int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max_i64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t abs_i64(int64_t a) {
    return a < 0 ? -a : a;
}

static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t round_up(int64_t a, int64_t multiple) {
    return divide_up(a, multiple) * multiple;
}

static inline int64_t power_of_two_above(int64_t at_least) {
    return at_least <= 1 ? 1 : (int64_t)1 << (64 - __builtin_clzll(at_least - 1));
}

// For tables in memory. Not stable across versions, and not for hostile keys.
static inline uint64_t hash_word(uint64_t hash, uint64_t word) {
    hash = (hash + word + 1) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 29;
}

static inline uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (size - at >= sizeof word)
            memcpy(&word, (const char *)bytes + at, sizeof word);
        else
            memcpy(&word, (const char *)bytes + at, size - at);
        hash = hash_word(hash, word);
    }
    return hash;
}
