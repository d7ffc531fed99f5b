// One safetensors file: a length, a JSON header of that length, then the tensors end to end.
#pragma once

#include "tools/files/json.h"
#include "tools/files/output.h"
#include "tools/files/stored.h"

// Its tensors point into it, so it must not move while it is open.
typedef struct safetensors {
    file file;
    json_t *header;
    json_t *metadata; // Part of the header, or NULL.
    size_t count;
    stored_tensor *tensors; // In the order of their data.
} safetensors;

// Close it even if opening fails.
wick_status safetensors_open(safetensors *in, const char *path);
void safetensors_close(safetensors *in);

// Writes a header for the tensors' names, dtypes and shapes, and sets where their data goes. Each
// is aligned to its element size. `metadata` may be NULL.
wick_status safetensors_create(output *files, const char *path, json_t *metadata,
                               stored_tensor *tensors, size_t count);
