// cuBLASLt's descriptors. These give cuBLAS's statuses.
#pragma once

#include "forward/guest/objects.h"

// `set` is the row for that kind of descriptor.
int lt_set(call_id set, handle_kind kind, void *descriptor, int which, const void *value,
           size_t size);
int lt_get(call_id get, handle_kind kind, void *descriptor, int which, void *out, size_t size,
           size_t *out_size);
int lt_destroy(call_id destroy, handle_kind kind, void *descriptor);

// Whether a matmul reads its alpha, or its beta, on the GPU.
bool lt_takes_device_scalar(const object *operation, bool is_beta);
// Whether its alpha, and its beta if the GPU reads that, has a number for each row.
bool lt_takes_vectors(const object *operation);
