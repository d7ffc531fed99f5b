#pragma once

#include <stddef.h>

// Reads some bytes as a formula, IR or a log, and gives the number of graphs that were built. It
// aborts unless each failure has a place, and printed IR reads back as itself.
int exercise(const void *data, size_t size);
