// The CPU device. A kernel is interpreted at once, and compiled if it proves hot and there is a
// compiler. Both tiers run the same program in the same order, so they give the same bits.
#pragma once

#include "device/device.h"

wick_status cpu_open(wick_device **out_device);
