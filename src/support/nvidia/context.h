// Making a GPU's context current for some calls, in a thread that the host program owns.
#pragma once

#include "support/nvidia/driver.h"

// What context_enter changed, for context_leave to put back.
typedef struct context_scope {
    bool pushed, relaxed;
    CUstreamCaptureMode mode;
} context_scope;

// `ordinal` is the GPU's. `relaxed` permits calls that are no part of a capture which may be under
// way.
wick_status context_enter(CUcontext context, int ordinal, bool relaxed, context_scope *out);
// Returns `status`, for the caller to return.
wick_status context_leave(context_scope *ended, wick_status status);
