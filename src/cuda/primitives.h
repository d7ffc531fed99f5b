// The primitives in CUDA C++.
#pragma once

#include "base/text.h"
#include "device/device.h"

// Defines <primitive>_<type> for those that the kernel uses: each one more costs compile time.
void cuda_write_primitives(text *out, const kernel *of);
