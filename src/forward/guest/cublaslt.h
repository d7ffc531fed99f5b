// cuBLASLt's descriptors. These give cuBLAS's statuses.
#pragma once

#include "forward/guest/objects.h"

// `set` is the INNER row for that kind of descriptor.
int lt_set(int (*set)(void *, int32_t, void *, int64_t), handle_kind kind, void *descriptor,
           int which, const void *value, size_t size);
// Given the status of getting an attribute, which it returns. If the attribute is the address of a
// mirror, this puts back the program's own.
int lt_after_get(int status, const void *descriptor, int which, void *value, size_t size);

// Whether a matmul reads its alpha, or its beta, on the GPU.
bool lt_takes_device_scalar(const object *operation, bool is_beta);
// Whether its alpha, and its beta if the GPU reads that, has a number for each row.
bool lt_takes_vectors(const object *operation);
