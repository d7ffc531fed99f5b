// The bytes of NVIDIA's types, by their numbers. A test holds these to each header's enumerators.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Of a cudaDataType. One that is unknown, or less than a byte, is too large for any buffer.
static inline size_t size_of_data_type(uint64_t type) {
    static const uint8_t sizes[] = {4, 8, 2, 1, 8, 16, 4, 2, 1, 2,  4, 8,  4, 8, 2, 4,
                                    0, 1, 0, 1, 2, 4,  2, 4, 8, 16, 8, 16, 1, 1, 1};
    return type < sizeof sizes && sizes[type] ? sizes[type] : INT32_MAX;
}

// Of a cudnnBackendAttributeType_t. Each release adds some, and all but these are enumerations.
// Handles and descriptors are too large, since they are never sent as bytes.
static inline size_t size_of_attribute_type(uint64_t type) {
    switch (type) {
    case 0:
    case 15: return INT32_MAX;
    case 2:
    case 24: return 1;
    case 3:
    case 5:
    case 6: return 8;
    case 26: return 16;
    default: return 4;
    }
}
