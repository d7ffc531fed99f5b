// The runtime's last error, and the words for each library's statuses.
#pragma once

#include "forward/messages.h"

void note_error(int status);
unsigned last_error(bool resets);

// The worker's own words, which last for ever.
const char *text_of(text_kind kind, int code);
int give_text(text_kind kind, int code, const char **out);
