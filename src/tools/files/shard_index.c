#include "tools/files/shard_index.h"

#include <stdlib.h>
#include <string.h>

// By spelling alone: symbolic links may lead anywhere, as they do in a Hugging Face cache.
static bool stays_inside(const char *name) {
    if (name[0] == '/' || name[0] == '\0') return false;
    for (const char *part = name; *part; part += strspn(part, "/")) {
        const size_t length = strcspn(part, "/");
        if (length == 2 && part[0] == '.' && part[1] == '.') return false;
        part += length;
    }
    return true;
}

static wick_status check_index(const json_t *index) {
    json_t *map = json_object_get(index, "weight_map"), *shard;
    if (!json_is_object(map)) return FAIL(WICK_MALFORMED, "expected an object 'weight_map'");
    const char *tensor;
    json_object_foreach(map, tensor, shard) {
        const char *name = json_string_value(shard);
        if (!name || strlen(name) != json_string_length(shard))
            return FAIL(WICK_MALFORMED, "tensor '%.200s': expected a file name", tensor);
        if (!stays_inside(name))
            return FAIL(WICK_MALFORMED, "tensor '%.200s': '%.200s' is not inside the folder",
                        tensor, name);
    }
    return WICK_OK;
}

wick_status shard_index_read(const char *path, json_t **out_index) {
    file in;
    json_t *index = NULL;
    TRY(file_open(&in, path));
    wick_status status = json_read_object(&in, 0, in.size, &index);
    file_close(&in);
    TRY(status);
    status = check_index(index);
    if (status != WICK_OK) json_decref(index);
    TRY_IN(status, "%s", path);
    *out_index = index;
    return WICK_OK;
}

static int compare_names(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

size_t shard_index_list(arena *memory, const json_t *index, const char ***out_names) {
    json_t *map = json_object_get(index, "weight_map"), *shard;
    const char **names = *out_names = ARENA_NEW(memory, const char *, json_object_size(map));
    const char *tensor;
    size_t count = 0, distinct = 0;
    json_object_foreach(map, tensor, shard) names[count++] = json_string_value(shard);
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 0; i < count; i++)
        if (distinct == 0 || strcmp(names[i], names[distinct - 1]) != 0)
            names[distinct++] = arena_print(memory, "%s", names[i]);
    return distinct;
}

wick_status shard_index_names(arena *memory, const char *path, const char ***out_names,
                              size_t *out_count) {
    json_t *index;
    TRY(shard_index_read(path, &index));
    *out_count = shard_index_list(memory, index, out_names);
    json_decref(index);
    return WICK_OK;
}
