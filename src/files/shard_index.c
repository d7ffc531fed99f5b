#include "files/shard_index.h"

#include <dirent.h>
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

static wick_status sorted_set(const char **names, size_t count, json_t **out_names) {
    qsort(names, count, sizeof *names, compare_names);
    json_t *set = json_array();
    bool failed = !set;
    for (size_t i = 0; i < count; i++)
        if (i == 0 || strcmp(names[i], names[i - 1]) != 0)
            failed |= json_array_append_new(set, json_string_nocheck(names[i])) != 0;
    if (failed) json_decref(set);
    *out_names = failed ? NULL : set;
    return failed ? FAIL_NO_MEMORY() : WICK_OK;
}

wick_status shard_index_list(const json_t *index, json_t **out_names) {
    json_t *map = json_object_get(index, "weight_map"), *shard;
    const char **names = calloc(json_object_size(map) + 1, sizeof *names), *tensor;
    if (!names) return FAIL_NO_MEMORY();
    size_t count = 0;
    json_object_foreach(map, tensor, shard) names[count++] = json_string_value(shard);
    const wick_status status = sorted_set(names, count, out_names);
    free(names);
    return status;
}

wick_status folder_list(const char *folder, const char *suffix, json_t **out_names) {
    struct dirent **entries;
    const int entry_count = scandir(folder, &entries, NULL, NULL);
    if (entry_count < 0) return FAIL_ERRNO(folder, "list");
    const char **names = calloc(entry_count + 1, sizeof *names);
    size_t count = 0;
    for (int i = 0; names && i < entry_count; i++)
        if (entries[i]->d_name[0] != '.' && path_ends_with(entries[i]->d_name, suffix))
            names[count++] = entries[i]->d_name;
    const wick_status status = names ? sorted_set(names, count, out_names) : FAIL_NO_MEMORY();
    for (int i = 0; i < entry_count; i++) free(entries[i]);
    free(entries);
    free(names);
    return status;
}
