// The streaming kernels behind the floor.
#pragma once

#include "support/base/status.h"

enum { STREAMS_MAX = 6, STREAMS_GRAIN = 1 << 21, STREAMS_ALIGNMENT = 256 };

// Arrays of `bytes` each, a multiple of STREAMS_GRAIN and `pitch` apart: first those that are read,
// then those that are updated, then those that are written.
typedef struct streams {
    wick_device *device;
    int reads, updates, writes;
    int tuning; // Below the device's count of them. The floor takes the fastest.
    char *memory;
    size_t bytes, pitch;
    void *kernel; // Set by the first run, and kept for later ones.
} streams;

enum { CPU_STREAM_TUNINGS = 16, CUDA_STREAM_TUNINGS = 3 };

int stream_tunings(const wick_device *device);
// On any device, by way of the two below.
wick_status stream_run(streams *job);

wick_status cpu_stream(streams *job);
wick_status cuda_stream(streams *job);

// For benchmarks: compiles a kernel named `run`, and gives its CUfunction. It stays loaded.
wick_status cuda_build_plain_kernel(wick_device *device, const char *source, bool may_use_cache,
                                    void **out_function);
