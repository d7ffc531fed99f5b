// cuDNN's backend API, whose attributes are sent by their types. These give cuDNN's statuses.
#pragma once

#include <stddef.h>
#include <stdint.h>

int cudnn_create(int type, void **out);
int cudnn_set(void *descriptor, int name, int type, int64_t count, void *values);
int cudnn_get(void *descriptor, int name, int type, int64_t most, int64_t *out_count, void *out);
int cudnn_finalize(void *descriptor);
int cudnn_execute(void *handle, void *plan, void *pack);
int cudnn_last_error(char *out, size_t size);
