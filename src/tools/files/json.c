#include "tools/files/json.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

wick_status json_read_object(const file *in, int64_t offset, uint64_t size, json_t **out_object) {
    if (size > JSON_MAX_BYTES)
        return FAIL(WICK_LIMIT, "%s: the header claims %" PRIu64 " bytes, and the limit is %d",
                    in->path, size, JSON_MAX_BYTES);
    char *source = malloc(size + 1);
    if (!source) return FAIL_NO_MEMORY();
    const wick_status status = file_read(in, offset, source, size);
    if (status != WICK_OK) free(source);
    TRY(status);
    const size_t mark = size >= 3 && memcmp(source, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t error;
    json_t *root =
        json_loadb(source + mark, size - mark, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    free(source);
    if (!root)
        return FAIL(WICK_MALFORMED, "%s: byte %" PRId64 ": bad JSON: %s", in->path,
                    offset + (int64_t)mark + error.position, error.text);
    *out_object = json_is_object(root) ? root : NULL;
    if (*out_object) return WICK_OK;
    json_decref(root);
    return FAIL(WICK_MALFORMED, "%s: byte %" PRId64 ": expected a JSON object", in->path, offset);
}
