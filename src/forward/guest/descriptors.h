// The descriptors of cuDNN's backend API that make a plan. These give cuDNN's statuses.
//
// The worker makes every call, in the program's order. One waits only if its answer is not known,
// and the reply then brings the answers to the calls that usually follow.
#pragma once

#include <stddef.h>
#include <stdint.h>

int descriptor_create(int type, void **out);
int descriptor_set(void *descriptor, int name, int type, int64_t count, const void *values);
int descriptor_finalize(void *descriptor);
int descriptor_get(void *descriptor, int name, int type, int64_t most, int64_t *out_count,
                   void *out);
int descriptor_last_error(char *out, size_t size);
