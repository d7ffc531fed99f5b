#include "tools/files/safetensors.h"

#include "support/base/numbers.h"

#include <inttypes.h>
#include <stdlib.h>

#define METADATA_KEY "__metadata__"

enum { LENGTH_SIZE = sizeof(uint64_t), WIDEST_ELEMENT = 8 };

static const opaque_dtype opaque_dtypes[] = {
    {"U16", 16, false},       {"U32", 32, false},       {"U64", 64, false},
    {"F8_E4M3FNUZ", 8, true}, {"F8_E5M2FNUZ", 8, true}, {"F8_E8M0", 8, true},
    {"F6_E2M3", 6, true},     {"F6_E3M2", 6, true},     {"F4", 4, true},
};

// ---- Reading ----

static wick_status read_dtype(const json_t *value, stored_tensor *tensor) {
    const char *name = json_string_value(value);
    if (!name) return FAIL(WICK_MALFORMED, "'dtype' must be a string");
    for (tensor->dtype = 0; tensor->dtype < DTYPE_COUNT; tensor->dtype++) {
        const char *known = dtypes[tensor->dtype].safetensors;
        if (known && strcmp(known, name) == 0) return WICK_OK;
    }
    for (size_t i = 0; i < COUNT_OF(opaque_dtypes); i++)
        if (strcmp(opaque_dtypes[i].name, name) == 0) tensor->opaque = &opaque_dtypes[i];
    return tensor->opaque ? WICK_OK : FAIL(WICK_UNSUPPORTED, "unknown dtype %.32s", name);
}

static bool read_sizes(const json_t *array, int64_t *out_sizes) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        out_sizes[i] = json_integer_value(item);
        if (!json_is_integer(item) || out_sizes[i] < 0) return false;
    }
    return json_is_array(array);
}

static wick_status read_tensor(const json_t *entry, int64_t data_start, stored_tensor *tensor) {
    if (!json_is_object(entry)) return FAIL(WICK_MALFORMED, "expected a JSON object");
    TRY(read_dtype(json_object_get(entry, "dtype"), tensor));

    const json_t *sizes = json_object_get(entry, "shape");
    if (json_array_size(sizes) > WICK_MAX_RANK)
        return FAIL(WICK_LIMIT, "a tensor has at most %d axes", WICK_MAX_RANK);
    if (!read_sizes(sizes, tensor->shape.size))
        return FAIL(WICK_MALFORMED, "'shape' must be a list of integers from 0 up");
    tensor->shape.rank = (int)json_array_size(sizes);
    TRY(stored_check_size(tensor));

    const json_t *offsets = json_object_get(entry, "data_offsets");
    int64_t span[2] = {0};
    if (json_array_size(offsets) != 2 || !read_sizes(offsets, span) || span[0] > span[1])
        return FAIL(WICK_MALFORMED, "'data_offsets' must be [begin, end], from 0 up");
    if (span[1] - span[0] != stored_bytes(tensor))
        return FAIL(WICK_MALFORMED,
                    "its shape and dtype need %" PRId64 " bytes, and its offsets span %" PRId64,
                    stored_bytes(tensor), span[1] - span[0]);
    if (span[1] > tensor->file->size - data_start)
        return FAIL(WICK_MALFORMED,
                    "truncated: it ends at offset %" PRId64 ", and the data at %" PRId64, span[1],
                    tensor->file->size - data_start);
    tensor->offset = data_start + span[0];
    return WICK_OK;
}

static wick_status check_metadata(json_t *metadata) {
    if (!json_is_object(metadata)) return FAIL(WICK_MALFORMED, METADATA_KEY " must be an object");
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return FAIL(WICK_MALFORMED, METADATA_KEY " '%.200s' must be a string", key);
    }
    return WICK_OK;
}

// An empty tensor comes before the one that shares its offset.
static int compare_places(const void *left, const void *right) {
    const stored_tensor *a = left, *b = right;
    const int64_t gap =
        a->offset != b->offset ? a->offset - b->offset : stored_bytes(a) - stored_bytes(b);
    return gap < 0 ? -1 : gap > 0 ? 1 : strcmp(a->name, b->name);
}

// The format allows no byte that belongs to two tensors, or to none.
static wick_status check_coverage(const safetensors *in, int64_t data_start) {
    int64_t end = data_start;
    for (size_t i = 0; i <= in->count; i++) {
        const int64_t next = i < in->count ? in->tensors[i].offset : in->file.size;
        if (next < end && i > 0 && i < in->count)
            return FAIL(WICK_MALFORMED, "tensor '%.200s' overlaps '%.200s'", in->tensors[i].name,
                        in->tensors[i - 1].name);
        if (next > end)
            return FAIL(WICK_MALFORMED, "bytes %" PRId64 " to %" PRId64 " belong to no tensor", end,
                        next);
        if (i < in->count) end += stored_bytes(&in->tensors[i]);
    }
    return WICK_OK;
}

static wick_status read_entries(safetensors *in, int64_t data_start) {
    in->tensors = calloc(json_object_size(in->header) + 1, sizeof *in->tensors);
    if (!in->tensors) return FAIL_NO_MEMORY();
    const char *name;
    json_t *entry;
    json_object_foreach(in->header, name, entry) {
        if (strcmp(name, METADATA_KEY) != 0) {
            stored_tensor *tensor = &in->tensors[in->count++];
            *tensor = (stored_tensor){.name = name, .file = &in->file};
            TRY_IN(read_tensor(entry, data_start, tensor), "tensor '%.200s'", name);
        } else if (!json_is_null(entry)) {
            TRY(check_metadata(entry));
            in->metadata = entry;
        }
    }
    qsort(in->tensors, in->count, sizeof *in->tensors, compare_places);
    return check_coverage(in, data_start);
}

// Names the files that are most often mistaken for weights.
static wick_status refuse_foreign(const char *path, const char *start) {
    const char *cause = "it does not start with a length and a JSON header";
    if (memcmp(start, "PK\3\4", 4) == 0) cause = "it is a zip archive, as .pt and .npz files are";
    if (memcmp(start, "version h", 9) == 0) cause = "it is a Git LFS pointer; try 'git lfs pull'";
    return FAIL(WICK_MALFORMED, "%s: not a safetensors file: %s", path, cause);
}

wick_status safetensors_open(safetensors *in, const char *path) {
    *in = (safetensors){0};
    TRY(file_open(&in->file, path));
    char start[LENGTH_SIZE + 1];
    TRY(file_read(&in->file, 0, start, sizeof start));
    uint64_t length;
    memcpy(&length, start, sizeof length);
    if (length > JSON_MAX_BYTES && start[LENGTH_SIZE] != '{') return refuse_foreign(path, start);
    TRY(json_read_object(&in->file, LENGTH_SIZE, length, &in->header));
    TRY_IN(read_entries(in, LENGTH_SIZE + (int64_t)length), "%s", path);
    return WICK_OK;
}

void safetensors_close(safetensors *in) {
    free(in->tensors);
    json_decref(in->header);
    file_close(&in->file);
    *in = (safetensors){0};
}

// ---- Writing ----

static wick_status add_tensor(json_t *header, stored_tensor *tensor, int64_t *data_size) {
    const char *type = tensor->opaque ? tensor->opaque->name : dtypes[tensor->dtype].safetensors;
    if (!type)
        return FAIL(WICK_UNSUPPORTED, "safetensors has no %s; write an .npy file",
                    dtypes[tensor->dtype].name);
    if (json_object_get(header, tensor->name) || strcmp(tensor->name, METADATA_KEY) == 0)
        return FAIL(WICK_INVALID, "the name is already in use");
    TRY(stored_check_size(tensor));
    tensor->offset = *data_size;
    *data_size += stored_bytes(tensor);
    if (*data_size > INT64_MAX / 2) return FAIL(WICK_LIMIT, "the file's size overflows");

    json_t *sizes = json_array();
    int failures = 0;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        failures += json_array_append_new(sizes, json_integer(tensor->shape.size[axis]));
    failures += json_object_set_new(header, tensor->name,
                                    json_pack("{s:s, s:o, s:[I,I]}", "dtype", type, "shape", sizes,
                                              "data_offsets", (json_int_t)tensor->offset,
                                              (json_int_t)*data_size));
    return failures ? FAIL_NO_MEMORY() : WICK_OK;
}

// Wide elements go first, which aligns every tensor with no padding between them.
static wick_status fill_header(json_t *header, json_t *metadata, stored_tensor *tensors,
                               size_t count, int64_t *data_size) {
    if (!header || (metadata && json_object_set(header, METADATA_KEY, metadata) != 0))
        return FAIL_NO_MEMORY();
    for (int width = WIDEST_ELEMENT; width >= 1; width /= 2)
        for (size_t i = 0; i < count; i++)
            if (min_i64(divide_up(stored_element_bits(&tensors[i]), 8), WIDEST_ELEMENT) == width)
                TRY_IN(add_tensor(header, &tensors[i], data_size), "tensor '%.200s'",
                       tensors[i].name);
    return WICK_OK;
}

static wick_status write_header(output *files, const char *path, const char *header,
                                int64_t data_size, const file **out_file) {
    const int64_t used = (int64_t)strlen(header), length = round_up(used, WIDEST_ELEMENT);
    if (length > JSON_MAX_BYTES)
        return FAIL(WICK_LIMIT, "%s: the header would pass %d bytes", path, JSON_MAX_BYTES);
    TRY(output_add_file(files, path, LENGTH_SIZE + length + data_size, out_file));
    TRY(file_write(*out_file, 0, &length, LENGTH_SIZE));
    TRY(file_write(*out_file, LENGTH_SIZE, header, used));
    return file_write(*out_file, LENGTH_SIZE + used, "        ", length - used);
}

wick_status safetensors_create(output *files, const char *path, json_t *metadata,
                               stored_tensor *tensors, size_t count) {
    json_t *header = json_object();
    int64_t data_size = 0;
    wick_status status = fill_header(header, metadata, tensors, count, &data_size);
    char *encoded = status == WICK_OK ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    TRY_IN(status, "%s", path);
    if (!encoded) return FAIL_NO_MEMORY();

    const file *out = NULL;
    status = write_header(files, path, encoded, data_size, &out);
    free(encoded);
    for (size_t i = 0; i < count && status == WICK_OK; i++) {
        tensors[i].file = out;
        tensors[i].offset += out->size - data_size;
    }
    return status;
}
