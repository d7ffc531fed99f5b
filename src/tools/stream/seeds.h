// Different noise for each tensor and slab.
//
// Random numbers depend on a seed and on an element's place within a call, but not on which call it
// is. A job makes a call for each slab of each tensor, so all would get the same noise. Its graph
// therefore gets one more input, an offset that is added to every seed.
#pragma once

#include "tools/stream/rewrite.h"

rewrite_rule seed_add_offset; // The offset is the new graph's last input.
// 0 for the first slab of a tensor with no name, which so gets the noise that the C API gives.
int64_t seed_offset(const char *tensor_name, int64_t slab);
