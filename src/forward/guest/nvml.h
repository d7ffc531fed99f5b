// NVML, which counts all that the worker lends, whatever CUDA_VISIBLE_DEVICES says here. These give
// its statuses.
#pragma once

#include <stddef.h>

int nvml_count(unsigned *out);
int nvml_device(unsigned index, void **out);
int nvml_device_on_bus(const char *bus, void **out);
// The worker's processes mean nothing here, so it lists only this one, with what it has allocated.
int nvml_processes(void *gpu, unsigned *count, void *out, size_t entry_size);
