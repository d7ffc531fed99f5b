#pragma once

#include <stdbool.h>
#include <stddef.h>

// Writes some bytes to `path`, which starts with "./", and gives whether they open as what its
// extension says. It aborts unless the file is refused by name, or all its tensors can be read.
bool exercise(const char *path, const void *data, size_t size);
