#include "tools/files/npy.h"

#include "support/base/numbers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MAGIC "\x93NUMPY"

enum { MAGIC_SIZE = sizeof MAGIC - 1, MAX_HEADER = 1 << 20, DATA_ALIGNMENT = 64 };

typedef struct cursor {
    const char *start, *at;
    size_t file_offset; // Of `start`.
} cursor;

static wick_status expected(const cursor *in, const char *what) {
    return FAIL(WICK_MALFORMED, "byte %zu: expected %s in the npy header",
                in->file_offset + (size_t)(in->at - in->start), what);
}

static void skip_spaces(cursor *in) {
    in->at += strspn(in->at, " \t\r\n");
}

static bool accept(cursor *in, const char *token) {
    skip_spaces(in);
    if (strncmp(in->at, token, strlen(token)) != 0) return false;
    in->at += strlen(token);
    return true;
}

enum { MAX_STRING = 32 };

static wick_status read_string(cursor *in, char out[MAX_STRING]) {
    if (!accept(in, "'") && !accept(in, "\"")) return expected(in, "a string");
    const char *end = strchr(in->at, in->at[-1]);
    if (!end || end - in->at >= MAX_STRING) return expected(in, "a short string");
    memcpy(out, in->at, end - in->at);
    out[end - in->at] = '\0';
    in->at = end + 1;
    return WICK_OK;
}

static wick_status read_descr(cursor *in, stored_tensor *tensor) {
    if (accept(in, "[")) return FAIL(WICK_UNSUPPORTED, "structured arrays are not supported");
    char descr[MAX_STRING] = "";
    TRY(read_string(in, descr));
    const char *code = descr + (descr[0] && strchr("<>|=", descr[0]));
    tensor->big_endian = descr[0] == '>';
    for (dtype type = 0; type < DTYPE_COUNT; type++) {
        if (!dtypes[type].npy || strcmp(dtypes[type].npy, code) != 0) continue;
        tensor->dtype = type;
        return WICK_OK;
    }
    if (code[0] == 'O') return FAIL(WICK_UNSUPPORTED, "object arrays (pickles) are not supported");
    return FAIL(WICK_UNSUPPORTED, "the dtype '%s' is not supported", descr);
}

static wick_status read_order(cursor *in, stored_tensor *tensor) {
    tensor->column_major = accept(in, "True");
    return tensor->column_major || accept(in, "False") ? WICK_OK : expected(in, "True or False");
}

static wick_status read_shape(cursor *in, stored_tensor *tensor) {
    if (!accept(in, "(")) return expected(in, "a tuple");
    while (!accept(in, ")")) {
        if (*in->at < '0' || *in->at > '9') return expected(in, "a size from 0 up");
        if (tensor->shape.rank == WICK_MAX_RANK)
            return FAIL(WICK_LIMIT, "a tensor has at most %d axes", WICK_MAX_RANK);
        char *end;
        // A number that is too long saturates, and the check of the size then refuses it.
        tensor->shape.size[tensor->shape.rank++] = strtoll(in->at, &end, 10);
        in->at = end + (*end == 'L'); // Python 2 wrote long integers so.
        if (!accept(in, ",") && *in->at != ')') return expected(in, "',' or ')'");
    }
    return WICK_OK;
}

static wick_status read_dict(cursor *in, stored_tensor *tensor) {
    struct {
        const char *key;
        wick_status (*read)(cursor *in, stored_tensor *tensor);
        bool seen;
    } fields[] = {{"descr", read_descr, false},
                  {"fortran_order", read_order, false},
                  {"shape", read_shape, false}};
    if (!accept(in, "{")) return expected(in, "'{'");
    while (!accept(in, "}")) {
        char key[MAX_STRING];
        TRY(read_string(in, key));
        size_t i = 0;
        while (i < COUNT_OF(fields) && strcmp(fields[i].key, key) != 0) i++;
        if (i == COUNT_OF(fields) || fields[i].seen)
            return FAIL(WICK_MALFORMED, "the npy header has an unknown or repeated key '%s'", key);
        fields[i].seen = true;
        if (!accept(in, ":")) return expected(in, "':'");
        TRY(fields[i].read(in, tensor));
        if (!accept(in, ",") && *in->at != '}') return expected(in, "',' or '}'");
    }
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (!fields[i].seen)
            return FAIL(WICK_MALFORMED, "the npy header lacks '%s'", fields[i].key);
    skip_spaces(in);
    return *in->at ? expected(in, "nothing more") : stored_check_size(tensor);
}

bool npy_has_magic(const file *in) {
    char start[MAGIC_SIZE];
    return file_read(in, 0, start, sizeof start) == WICK_OK &&
           memcmp(start, MAGIC, sizeof start) == 0;
}

static wick_status read_header_text(const file *in, size_t offset, size_t length,
                                    stored_tensor *tensor) {
    char *header = calloc(length + 1, 1);
    if (!header) return FAIL_NO_MEMORY();
    wick_status status = file_read(in, (int64_t)offset, header, length);
    if (status == WICK_OK) {
        status = read_dict(&(cursor){header, header, offset}, tensor);
        if (status != WICK_OK) status_add_context("%s", in->path);
    }
    free(header);
    return status;
}

wick_status npy_read_header(const file *in, stored_tensor *out_tensor) {
    if (!npy_has_magic(in))
        return FAIL(WICK_MALFORMED, "%s: not an npy file: it does not start with \\x93NUMPY",
                    in->path);
    uint8_t version[2];
    TRY(file_read(in, MAGIC_SIZE, version, sizeof version));
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        return FAIL(WICK_UNSUPPORTED, "%s: npy version %d.%d is not supported", in->path,
                    version[0], version[1]);
    uint32_t length = 0;
    const size_t length_at = MAGIC_SIZE + sizeof version, length_size = version[0] == 1 ? 2 : 4;
    TRY(file_read(in, length_at, &length, length_size));
    if (length > MAX_HEADER)
        return FAIL(WICK_LIMIT, "%s: the header claims %" PRIu32 " bytes, and the limit is %d",
                    in->path, length, MAX_HEADER);

    *out_tensor = (stored_tensor){.name = in->path, .file = in};
    out_tensor->offset = (int64_t)(length_at + length_size + length);
    TRY(read_header_text(in, length_at + length_size, length, out_tensor));
    // NumPy allows bytes after the data: np.save can append one array to another.
    const int64_t needed = stored_bytes(out_tensor), present = in->size - out_tensor->offset;
    if (needed > present)
        return FAIL(WICK_MALFORMED,
                    "%s: truncated: the shape needs %" PRId64 " bytes of data, and there are "
                    "%" PRId64,
                    in->path, needed, present);
    return WICK_OK;
}

wick_status npy_create(output *files, const char *path, stored_tensor *tensor) {
    if (tensor->opaque)
        return FAIL(WICK_UNSUPPORTED, "%s: %s can be copied only to a .safetensors file", path,
                    tensor->opaque->name);
    const dtype_traits *type = &dtypes[tensor->dtype];
    if (!type->npy)
        return FAIL(WICK_UNSUPPORTED,
                    "%s: npy has no %s; use --dtype float32, or write a .safetensors file", path,
                    type->name);
    TRY_IN(stored_check_size(tensor), "%s", path);

    enum { PREFIX_SIZE = MAGIC_SIZE + 4 };
    char header[128 + DATA_ALIGNMENT + sizeof(shape_text)] = MAGIC "\x01";
    const shape_text list = shape_print(&tensor->shape); // A tuple, but for its brackets.
    const int at =
        PREFIX_SIZE + sprintf(header + PREFIX_SIZE,
                              "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                              type->size == 1 ? '|' : '<', type->npy, (int)strlen(list.text) - 2,
                              list.text + 1, tensor->shape.rank == 1 ? "," : "");

    tensor->offset = round_up(at + 1, DATA_ALIGNMENT);
    memset(header + at, ' ', tensor->offset - at);
    header[tensor->offset - 1] = '\n';
    const uint16_t length = tensor->offset - PREFIX_SIZE;
    memcpy(header + PREFIX_SIZE - sizeof length, &length, sizeof length);
    TRY(output_add_file(files, path, tensor->offset + stored_bytes(tensor), &tensor->file));
    return file_write(tensor->file, 0, header, tensor->offset);
}
