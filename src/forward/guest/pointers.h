// What a program may ask of an address. Pinned memory has no lasting address on a device.
#pragma once

#include "support/nvidia/driver.h"

#include "forward/guest/layouts.h"

int memory_range(void **out_start, size_t *out_bytes, const void *inside);
int describe_pointer(pointer_attributes *out, const void *pointer);
int pointer_attribute(void *out, int which, void *pointer);
int pointer_attributes_each(unsigned count, const int *which, void **out, void *pointer);
