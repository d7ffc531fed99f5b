// This machine's devices, for `wick info`.
#pragma once

#include "support/base/text.h"

// A line for each, or for why a GPU is missing.
void devices_describe(text *out);
// Such a line, with this thread's error as the reason.
void describe_missing(text *out, const char *name);

enum { DESCRIBED_NAME_WIDTH = 8 };
