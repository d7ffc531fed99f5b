// Sections that are routines: a call of a function in routines.cuh or separable.cuh.
#pragma once

#include "compiler/fuse/render.h"
#include "runtime/device/device.h"

extern const char cuda_routines[], cuda_separable[];

bool cuda_is_routine(const section *part);
bool cuda_is_sorting(const section *part);
bool cuda_is_separable(const section *part);
size_t cuda_sorting_bytes(const section *part);
size_t cuda_separable_bytes(const section *part);
void cuda_write_routine(writer *w);
