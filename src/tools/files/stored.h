// A tensor that lies in a file, and moving parts of it to and from memory.
#pragma once

#include "compiler/fuse/shape.h"
#include "tools/files/file.h"

// A dtype that safetensors has, and that wick can only copy.
typedef struct opaque_dtype {
    const char *name;
    int bits;
    bool is_float;
} opaque_dtype;

typedef struct stored_tensor {
    const char *name;
    dtype dtype;
    const opaque_dtype *opaque; // If so, `dtype` is DTYPE_UNKNOWN, and it has no regions.
    shape shape;
    size_t shard; // Which file of its checkpoint holds it.
    const file *file;
    int64_t offset;
    bool column_major;
    bool big_endian;
} stored_tensor;

// A box within a tensor. In memory it is dense, with its axes in the tensor's own order.
typedef struct region {
    int64_t start[WICK_MAX_RANK];
    int64_t shape[WICK_MAX_RANK];
} region;

// Refuses a shape whose bytes or strides would overflow. The functions below rely on this.
wick_status stored_check_size(const stored_tensor *tensor);
int stored_element_bits(const stored_tensor *tensor);
int64_t stored_bytes(const stored_tensor *tensor);

// By name. Finding gives NULL if there is no such tensor.
void stored_sort(const stored_tensor **tensors, size_t count);
const stored_tensor *stored_find(const stored_tensor *const *sorted, size_t count,
                                 const char *name);

region region_whole(const stored_tensor *tensor);
int64_t region_bytes(const stored_tensor *tensor, const region *part);
// In elements, for the region in memory.
void region_strides(const stored_tensor *tensor, const region *part, int64_t *out_strides);
// Where its first element is in the file.
int64_t region_offset(const stored_tensor *tensor, const region *part);
// How many separate stretches of the file it covers. Each costs a system call.
int64_t region_run_count(const stored_tensor *tensor, const region *part);

// Reading gives the host's byte order.
wick_status region_read(const stored_tensor *tensor, const region *part, void *to);
wick_status region_write(const stored_tensor *tensor, const region *part, const void *from);
