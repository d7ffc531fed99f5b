// Writing to a descriptor, through short writes and signals.
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool write_all(int file, const void *from, size_t size);
