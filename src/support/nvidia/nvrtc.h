// NVIDIA's run-time compiler. nvrtc_NAME is nvrtcNAME, and the first call of any opens the library.
#pragma once

#include "support/base/status.h"

#define TYPE(name, definition) typedef __typeof__(definition)(name);
#define ENUMERATION(name, constants) typedef enum { constants }(name);
#define CONSTANT(name, value) name = (value),
#define FUNCTION(name, suffix, parameters, arguments) nvrtcResult nvrtc_##name parameters;
#include "support/nvidia/nvrtc.def"

// The one function that does not return a result, and so is not in the table. Never NULL.
const char *nvrtc_GetErrorString(nvrtcResult result);

// Opens the library. `out_path` may be NULL, and the path never goes stale.
wick_status nvrtc_load(const char **out_path);

// A status for `result`, with a message that begins with `what`.
wick_status nvrtc_check(nvrtcResult result, const char *what);
