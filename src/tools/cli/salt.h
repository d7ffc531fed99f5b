// Random numbers depend on a seed, and on places within a graph and a call, but not on the call.
// `wick run` makes a call for each slab of each tensor, so all would get the same noise. A salted
// graph has one more input, an integer that is added to every seed.
#pragma once

#include "compiler/graph/graph.h"

wick_status salt_graph(const wick_graph *graph, wick_graph **out_salted);
// 0 for the first slab of a tensor with no name, which so gets the noise that the C API gives.
int64_t salt_for(const char *tensor_name, int64_t slab);
