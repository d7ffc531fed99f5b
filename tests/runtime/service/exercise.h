// Runs a whole session in this process, on any bytes. It is also the libFuzzer target.
#pragma once

#include "support/base/text.h"

enum { EXERCISE_MEMORY = 64 << 10, EXERCISE_MOST_BYTES = 32 << 10 };

// This thread's error is then why the session ended. `out_replies` may be NULL.
void exercise_session(const void *frames, size_t size, text *out_replies);
