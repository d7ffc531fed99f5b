// A kernel's machine code, from the cache or from NVRTC. This needs no GPU.
#pragma once

#include "runtime/device/device.h"

// The image is malloc'd. `refresh` passes over a cached one, which the driver has refused.
wick_status cuda_image(const kernel *of, int sm_arch, bool refresh, void **out_image);
wick_status cuda_image_of_source(const char *source, int sm_arch, bool refresh, void **out_image);
