// Kernels that do nothing but move memory, as fast as a device can. Their time is the floor that
// `wick bench` holds a function to. A worker runs them for its clients.
#pragma once

#include "support/base/status.h"

enum { PROBE_MAX_ARRAYS = 6, PROBE_GRAIN = 1 << 21, PROBE_ALIGNMENT = 256 };

// Arrays of `bytes` each, a multiple of PROBE_GRAIN and `pitch` apart: first those that are read,
// then those that are updated, then those that are written.
typedef struct bandwidth_probe {
    wick_device *device;
    int reads, updates, writes;
    int tuning; // Which variant of the kernel, below probe_tunings. The floor tries them all.
    char *memory;
    size_t bytes, pitch;
    void *kernel; // Set by the first run, and kept for later ones.
} bandwidth_probe;

enum { CPU_PROBE_TUNINGS = 16, CUDA_PROBE_TUNINGS = 3 };

int probe_tunings(const wick_device *device);
// On any device, by way of the two below.
wick_status probe_run(bandwidth_probe *job);

wick_status probe_cpu(bandwidth_probe *job);
wick_status probe_cuda(bandwidth_probe *job);

// For benchmarks: compiles a kernel named `run`, and gives its CUfunction. It stays loaded.
wick_status cuda_build_plain_kernel(wick_device *device, const char *source, bool may_use_cache,
                                    void **out_function);
