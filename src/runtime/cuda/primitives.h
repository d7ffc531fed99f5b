// The primitives in CUDA C++.
#pragma once

#include "runtime/device/device.h"
#include "support/base/text.h"

// Defines <primitive>_<type> for those that the kernel uses: each one more costs compile time.
void cuda_write_primitives(text *out, const kernel *of);
