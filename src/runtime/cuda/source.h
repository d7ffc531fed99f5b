// A kernel as CUDA C++.
#pragma once

#include "runtime/device/device.h"
#include "support/base/text.h"

// The function has the kernel's name. Its one argument is the launch's words, as far as the end of
// a table that travels with them.
wick_status cuda_write_source(text *out, const kernel *of);

extern const char cuda_prelude[];
