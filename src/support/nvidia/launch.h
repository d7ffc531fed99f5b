// The layouts of CUlaunchAttribute and CUlaunchConfig. Include the driver's types first.
#pragma once

#include <stdalign.h>

typedef struct launch_attribute {
    CUlaunchAttributeID id;
    alignas(8) int value[16];
} launch_attribute;

typedef struct launch_config {
    unsigned grid[3], block[3], shared_bytes;
    CUstream stream;
    const launch_attribute *attributes;
    unsigned attribute_count;
} launch_config;
