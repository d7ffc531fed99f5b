#pragma once

#include <stddef.h>
#include <stdint.h>

// Does all that the library can with some bytes, and aborts if it breaks a promise. Gives the
// number of kernels that it found.
size_t exercise(const uint8_t *data, size_t size);
