// cuDNN's backend API, whose attributes travel by their types. These give cuDNN's statuses.
#pragma once

#include <stddef.h>
#include <stdint.h>

int backend_create(int type, void **out);
int backend_destroy(void *descriptor);
int backend_set(void *descriptor, int name, int type, int64_t count, void *values);
int backend_get(void *descriptor, int name, int type, int64_t most, int64_t *out_count, void *out);
int backend_finalize(void *descriptor);
int backend_execute(void *handle, void *plan, void *pack);
int backend_last_error(char *out, size_t size);
