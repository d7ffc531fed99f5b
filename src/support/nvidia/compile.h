// CUDA source to an image that cuda_ModuleLoadData takes. It needs no GPU and no driver.
#pragma once

#include "support/base/status.h"

// `sm_arch` is a GPU's compute capability, such as 90. The kernels read their arguments in place
// (__grid_constant__), which takes Volta.
enum { LEAST_SM_ARCH = 70 };

// Fails with WICK_UNAVAILABLE and the remedy, unless NVRTC makes code that this GPU and driver run.
// The version is as cuDriverGetVersion gives it.
wick_status nvrtc_check_gpu(int sm_arch, int driver_version);

// `options` is NULL, or ends with NULL.
//
// The image is malloc'd. It is a cubin for that exact GPU, since a driver refuses PTX from an NVRTC
// newer than itself. Only for a GPU that this NVRTC does not know is it PTX, with its terminator,
// for the nearest older one. The message of a failure has the compiler's log.
wick_status nvrtc_compile(const char *source, int sm_arch, const char *const *options,
                          void **out_image, size_t *out_size);
