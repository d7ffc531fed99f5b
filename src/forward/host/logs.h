// What the driver logs, kept for the guest in case the call fails.
#pragma once

#include "support/base/text.h"

// It does nothing if the driver has no log.
void logs_start(void);
// These two are about the calling thread's entries.
void logs_forget(void);
void logs_move_to(text *entries);
