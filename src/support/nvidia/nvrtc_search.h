// Where NVRTC lives: in the process already, in a Python environment, or in a toolkit.
#pragma once

#include "support/nvidia/library.h"

void nvrtc_search(lazy_library *library);

// NVRTC opens libnvrtc-builtins by its bare name when it first compiles. That finds the copy beside
// it only if the process has loaded that copy by then.
void nvrtc_load_builtins(const char *nvrtc_path);
