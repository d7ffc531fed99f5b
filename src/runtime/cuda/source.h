// A kernel as CUDA C++.
#pragma once

#include "runtime/device/device.h"
#include "support/base/text.h"

// Its one argument is the launch's words, as far as the end of a table that travels with them.
#define CUDA_KERNEL_NAME "wick_kernel"

wick_status cuda_write_source(text *out, const kernel *of);

extern const char cuda_prelude[];
