// The structs of the runtime that the guest reads or fills. A test holds them to NVIDIA's.
// Include the driver's types first.
#pragma once

#include "support/nvidia/launch.h"
#include "support/nvidia/mapping.h"

typedef struct dimensions {
    unsigned x, y, z;
} dimensions;

typedef struct runtime_config {
    dimensions grid, block;
    size_t shared_bytes;
    void *stream;
    const launch_attribute *attributes;
    unsigned attribute_count;
} runtime_config;

typedef struct pointer_attributes {
    int type, device;
    const void *on_device, *on_host;
    long reserved[8];
} pointer_attributes;

typedef struct function_attributes {
    size_t shared_bytes, constant_bytes, local_bytes;
    int most_threads, registers, ptx_version, binary_version, caches_in_l1, most_dynamic_bytes,
        carveout;
    int needs_cluster, cluster[3], cluster_policy, allows_any_cluster, reserved[16];
} function_attributes;

typedef struct pool_properties {
    int type, handle_types;
    memory_location location;
    void *unused[9];
} pool_properties;
