// A kernel's machine code, from the cache or from NVRTC. This needs no GPU.
#pragma once

#include "device/device.h"

// In the order to try them, while the driver refuses the image.
typedef enum image_origin {
    IMAGE_CACHED, // Or compiled, if the cache lacks it.
    IMAGE_FRESH,  // It replaces the cache's.
    IMAGE_PTX,    // For the driver to compile, as CUDA_FORCE_PTX_JIT demands.
} image_origin;

// The image is malloc'd.
wick_status cuda_image(const kernel *of, int sm_arch, image_origin origin, void **out_image);
