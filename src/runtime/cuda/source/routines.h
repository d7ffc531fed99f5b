// Sections that are routines: a call of a function in routines.cuh.
#pragma once

#include "compiler/fuse/render.h"
#include "runtime/device/device.h"

extern const char cuda_routines[];

bool cuda_is_routine(const section *part);
size_t cuda_routine_bytes(const section *part);
void cuda_write_routine(writer *w);
