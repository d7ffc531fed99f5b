// Code as a program hands it to the driver: by its address alone, so it has to be trusted.
#pragma once

#include <stddef.h>

// The fatbin in one of nvcc's wrappers, or else the image itself.
const void *image_unwrap(const void *image);
// Of a fatbin, a cubin, or PTX with its terminator.
size_t image_size(const void *image);
