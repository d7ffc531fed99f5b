// CUDA source to an image that cuda_ModuleLoadData takes. It needs no GPU and no driver.
#pragma once

#include "base/status.h"

// `sm_arch` is the GPU's compute capability, such as 90. `options` is NULL, or ends with NULL.
//
// The image is malloc'd. It is a cubin for that exact GPU, since a driver refuses PTX from an NVRTC
// newer than itself. Only for a GPU that this NVRTC does not know is it PTX, with its terminator,
// for the nearest older one. The message of a failure has the compiler's log.
wick_status nvrtc_compile(const char *source, int sm_arch, const char *const *options,
                          void **out_image, size_t *out_size);
