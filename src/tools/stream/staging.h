// Brings the regions of one call from their files to the device, and the results back.
//
// Regions share one buffer that every call reuses. Those too large for it are mapped from their
// files, or from a scratch file, so that Linux can reclaim their pages.
#pragma once

#include "tools/files/stored.h"

typedef enum window_use { WINDOW_READ, WINDOW_UPDATE, WINDOW_WRITE } window_use;

// The part of one argument that a call sees.
typedef struct window {
    const stored_tensor *stored; // NULL if the window is not in use.
    region part;
    window_use use; // An update stays in memory, and never reaches the file.

    // Set by staging_load.
    DLTensor tensor;
    int64_t strides[WICK_MAX_RANK];
    void *host, *mapping;
    size_t mapping_size;
    bool maps_own_file;
} window;

typedef struct staging {
    wick_device *device;
    const char *scratch_folder;
    size_t window_count;
    window *windows;
    void *host_block, *device_block;
    size_t device_capacity;
} staging;

// Fills `tensor` from `stored` and `part`, with no data.
void window_describe(window *view, const wick_device *device);

// Finds memory for every window, and reads those that are not only written.
wick_status staging_load(staging *stage);
// Brings a result to the window's `host`, and from there to its file.
wick_status staging_fetch(staging *stage, const window *view);
wick_status staging_store(const window *view);
// Drops the mappings.
void staging_unload(staging *stage);
void staging_release(staging *stage);
