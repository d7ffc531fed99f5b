#pragma once

#include <stdbool.h>

// `words` is split by single spaces.
bool is_one_of(const char *word, const char *words);
