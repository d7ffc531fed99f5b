// The layouts of CUmemAllocationProp and CUmemAccessDesc. Include the driver's types first.
#pragma once

typedef struct memory_location {
    CUmemLocationType type;
    int id;
} memory_location;

typedef struct memory_properties {
    CUmemAllocationType type;
    int handle_types;
    memory_location location;
    void *for_windows;
    unsigned char flags[8];
} memory_properties;

typedef struct memory_access {
    memory_location location;
    CUmemAccess_flags flags;
} memory_access;
