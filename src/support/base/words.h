#pragma once

#include <stdbool.h>
#include <string.h>

// The first letter settles most cases without a call, which counts when reading long logs.
static inline bool starts_with(const char *text, const char *prefix) {
    return !*prefix || (*text == *prefix && strncmp(text, prefix, strlen(prefix)) == 0);
}

// `words` is split by single spaces.
bool is_one_of(const char *word, const char *words);
