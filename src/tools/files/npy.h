// NumPy's .npy format, versions 1 to 3: one tensor behind a header written as a Python dict.
#pragma once

#include "tools/files/output.h"
#include "tools/files/stored.h"

bool npy_has_magic(const file *in);
// The tensor borrows `in`, and is named by its path.
wick_status npy_read_header(const file *in, stored_tensor *out_tensor);
// Writes a header for the tensor's dtype and shape, and sets where its data goes.
wick_status npy_create(output *files, const char *path, stored_tensor *tensor);
