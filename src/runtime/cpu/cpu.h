// The CPU device. A kernel is interpreted at once, and compiled if it proves hot and there is a
// compiler. Both tiers run the same program in the same order, so they give the same bits.
#pragma once

#include "runtime/device/device.h"

wick_status cpu_open(wick_device **out_device);

// For benchmarks of the steady state: kernels are compiled at their first launch, if they can be.
void cpu_treat_all_as_hot(wick_device *device);

// For a binding that will run many times, as a model's do: its kernels are compiled now, unless
// they do too little to gain by it. It does nothing on another device.
struct binding;
void cpu_compile_ahead(const struct binding *bound);
