#include "tools/files/stored.h"

#include "support/base/numbers.h"

#include <stdlib.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "little-endian data is used as it is");

// Far above any real file, and low enough that a few sizes can be added without a check.
static const int64_t MAX_BYTES = (int64_t)1 << 60;

wick_status stored_check_size(const stored_tensor *tensor) {
    int64_t bytes = divide_up(stored_element_bits(tensor), 8);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (__builtin_mul_overflow(bytes, max_i64(tensor->shape.size[axis], 1), &bytes) ||
            bytes > MAX_BYTES)
            return FAIL(WICK_LIMIT, "the shape is too large: its size overflows");
    return WICK_OK;
}

int stored_element_bits(const stored_tensor *tensor) {
    return tensor->opaque ? tensor->opaque->bits : 8 * dtypes[tensor->dtype].size;
}

int64_t stored_bytes(const stored_tensor *tensor) {
    const int64_t count = shape_length(&tensor->shape), bits = stored_element_bits(tensor);
    return bits % 8 == 0 ? count * (bits / 8) : divide_up(count * bits, 8);
}

static int compare_names(const void *left, const void *right) {
    const stored_tensor *const *a = left, *const *b = right;
    return strcmp((*a)->name, (*b)->name);
}

void stored_sort(const stored_tensor **tensors, size_t count) {
    qsort(tensors, count, sizeof *tensors, compare_names);
}

const stored_tensor *stored_find(const stored_tensor *const *sorted, size_t count,
                                 const char *name) {
    const stored_tensor *key = &(stored_tensor){.name = name};
    const stored_tensor *const *found = bsearch(&key, sorted, count, sizeof *sorted, compare_names);
    return found ? *found : NULL;
}

region region_whole(const stored_tensor *tensor) {
    region whole = {0};
    memcpy(whole.shape, tensor->shape.size, sizeof whole.shape);
    return whole;
}

int64_t region_bytes(const stored_tensor *tensor, const region *part) {
    int64_t bytes = dtypes[tensor->dtype].size;
    for (int axis = 0; axis < tensor->shape.rank; axis++) bytes *= part->shape[axis];
    return bytes;
}

// Depth 0 is the axis whose neighbours are adjacent in the file.
static int axis_at(const stored_tensor *tensor, int depth) {
    return tensor->column_major ? depth : tensor->shape.rank - 1 - depth;
}

void region_strides(const stored_tensor *tensor, const region *part, int64_t *out_strides) {
    int64_t stride = 1;
    for (int depth = 0; depth < tensor->shape.rank; depth++) {
        const int axis = axis_at(tensor, depth);
        out_strides[axis] = stride;
        stride *= max_i64(part->shape[axis], 1);
    }
}

// The depth of the first axis that steps from one run to the next.
static int run_depth(const stored_tensor *tensor, const region *part) {
    for (int depth = 0; depth < tensor->shape.rank; depth++) {
        const int axis = axis_at(tensor, depth);
        if (part->shape[axis] != tensor->shape.size[axis]) return depth + 1;
    }
    return tensor->shape.rank;
}

int64_t region_run_count(const stored_tensor *tensor, const region *part) {
    int64_t count = region_bytes(tensor, part) > 0;
    for (int depth = run_depth(tensor, part); depth < tensor->shape.rank; depth++)
        count *= part->shape[axis_at(tensor, depth)];
    return count;
}

static int64_t run_offset(const stored_tensor *tensor, const region *part, int64_t run) {
    const int first_step = run_depth(tensor, part);
    int64_t offset = tensor->offset, stride = dtypes[tensor->dtype].size;
    for (int depth = 0; depth < tensor->shape.rank; depth++) {
        const int axis = axis_at(tensor, depth);
        offset += part->start[axis] * stride;
        if (depth >= first_step && run > 0) {
            offset += run % part->shape[axis] * stride;
            run /= part->shape[axis];
        }
        stride *= tensor->shape.size[axis];
    }
    return offset;
}

int64_t region_offset(const stored_tensor *tensor, const region *part) {
    return run_offset(tensor, part, 0);
}

static void swap_bytes(dtype type, void *data, size_t bytes) {
    const int width = dtypes[dtype_real_part(type)].size;
    uint16_t *shorts = data;
    uint32_t *words = data;
    uint64_t *longs = data;
    for (size_t i = 0; width == 2 && i < bytes / 2; i++) shorts[i] = __builtin_bswap16(shorts[i]);
    for (size_t i = 0; width == 4 && i < bytes / 4; i++) words[i] = __builtin_bswap32(words[i]);
    for (size_t i = 0; width == 8 && i < bytes / 8; i++) longs[i] = __builtin_bswap64(longs[i]);
}

wick_status region_read(const stored_tensor *tensor, const region *part, void *to) {
    const int64_t bytes = region_bytes(tensor, part), count = region_run_count(tensor, part);
    for (int64_t run = 0; run < count; run++)
        TRY(file_read(tensor->file, run_offset(tensor, part, run), (char *)to + bytes / count * run,
                      bytes / count));
    if (tensor->big_endian && bytes > 0) swap_bytes(tensor->dtype, to, bytes);
    return WICK_OK;
}

wick_status region_write(const stored_tensor *tensor, const region *part, const void *from) {
    const int64_t bytes = region_bytes(tensor, part), count = region_run_count(tensor, part);
    for (int64_t run = 0; run < count; run++)
        TRY(file_write(tensor->file, run_offset(tensor, part, run),
                       (const char *)from + bytes / count * run, bytes / count));
    return WICK_OK;
}
