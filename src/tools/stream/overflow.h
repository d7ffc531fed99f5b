// Telling infinities that a conversion made from those that were in the data or the arithmetic.
//
// A result with none costs only a count. Where there are some, the slab is run again into float64,
// by a graph whose casts never overflow. If that gives fewer, the rest were finite values.
#pragma once

#include "tools/stream/rewrite.h"

// Of floats, or of the parts of complex numbers.
int64_t overflow_count_infinities(dtype type, const void *data, int64_t bytes);

bool overflow_is_cast(const graph_node *node);
// Where a cast or an update would overflow, that of the new graph gives 1.
rewrite_rule overflow_avoid;
