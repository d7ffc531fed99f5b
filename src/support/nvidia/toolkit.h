// Where NVIDIA's libraries live: in a Python environment, or in a toolkit.
#pragma once

#include "support/nvidia/library.h"

// Tries each place for the file of that name. If WICK_CUDA_LIBRARIES is set, its folders are the
// only ones.
void toolkit_search(lazy_library *library, const char *file);
