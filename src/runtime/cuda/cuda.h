// The CUDA device. It works in the primary context, which it shares with the CUDA runtime.
#pragma once

#include "runtime/device/device.h"
#include "support/nvidia/driver.h"

// A GPU's device lasts as long as the process, since a captured graph may run its kernels at any
// time.
wick_status cuda_open(int ordinal, wick_device **out_device);
