// A kernel's name, such as wick_layer_norm_add_3f2a: its heaviest operators, then a digest of its
// code. It follows from the programs and the table of operators, so it has none of the user's text,
// and no size changes it.
#pragma once

#include "runtime/device/device.h"

// `tasks` has one of each section's.
void name_kernel(kernel *unnamed, const task *const *tasks);
