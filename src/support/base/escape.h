// Strings that nobody has vouched for, as printable ASCII.
#pragma once

#include "support/base/text.h"

// For a terminal or a log: any other byte is written as \xNN.
void add_shown(text *out, const char *string);
// As a JSON string. UTF-8 keeps its meaning, and a stray byte stands for the character of its
// number.
void add_quoted(text *out, const char *string);
