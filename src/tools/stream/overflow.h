// Telling infinities and NaNs that a conversion made from those of the data or the arithmetic.
// float8_e4m3fn has no infinity, and overflows to NaN.
//
// A result with none costs only a count. Where there are some, the slab is run again into float64,
// by a graph whose casts never overflow. If that gives fewer, the rest were finite values.
#pragma once

#include "tools/stream/rewrite.h"

// Of floats, or of the parts of complex numbers.
int64_t overflow_count_not_finite(dtype type, const void *data, int64_t bytes);

bool overflow_is_cast(const graph_node *node);
// Where a cast or an update would overflow, that of the new graph gives 1.
rewrite_rule overflow_avoid;
