// CUDA's "libraries": code that a program loads once for every device. Their kernels are
// registered as nvcc's own are, so they go wherever a stub does.
#pragma once

#include "forward/guest/modules.h"

int kernels_load(void **out, const void *image, load_options jit, load_options own);
int kernels_load_file(void **out, const char *path, load_options jit, load_options own);
int kernels_unload(void *library);

int kernels_find(void **out, void *library, const char *name);
// Either result may be NULL.
int kernels_variable(void **out, size_t *out_bytes, void *library, const char *name);

int kernel_get_on(int device, int *out, int which, const void *kernel);
int kernel_set_on(int device, const void *kernel, int which, int value);
