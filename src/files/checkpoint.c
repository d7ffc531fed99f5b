#include "files/checkpoint.h"

#include "files/shard_index.h"

#include <stdlib.h>
#include <string.h>

static wick_status allocate_shards(checkpoint *in, size_t count) {
    in->shards = calloc(count, sizeof *in->shards);
    if (!in->shards) return FAIL_NO_MEMORY();
    in->shard_count = count;
    return WICK_OK;
}

static wick_status open_shards(checkpoint *in, const char *folder) {
    TRY(allocate_shards(in, json_array_size(in->shard_names)));
    for (size_t i = 0; i < in->shard_count; i++) {
        char *path = path_join(folder, json_string_value(json_array_get(in->shard_names, i)));
        if (!path) return FAIL_NO_MEMORY();
        const wick_status status = safetensors_open(&in->shards[i], path);
        free(path);
        TRY(status);
    }
    return WICK_OK;
}

static wick_status open_index(checkpoint *in, const char *path) {
    TRY(shard_index_read(path, &in->index));
    TRY(shard_index_list(in->index, &in->shard_names));
    if (json_array_size(in->shard_names) == 0)
        return FAIL(WICK_MALFORMED, "%s: 'weight_map' is empty", path);
    in->index_name = strdup(path_last_part(path));
    char *folder = path_parent(path);
    const wick_status status =
        folder && in->index_name ? open_shards(in, folder) : FAIL_NO_MEMORY();
    free(folder);
    return status;
}

static wick_status open_one_of(checkpoint *in, const char *folder, const json_t *indexes) {
    const size_t count = json_array_size(indexes);
    for (size_t i = 0; i < count; i++) {
        const char *name = json_string_value(json_array_get(indexes, i));
        if (count > 1 && strcmp(name, SHARD_INDEX_USUAL_NAME) != 0) continue;
        char *path = path_join(folder, name);
        const wick_status status = path ? open_index(in, path) : FAIL_NO_MEMORY();
        free(path);
        return status;
    }
    return FAIL(WICK_INVALID, "%s: holds %zu indexes; give the path of one", folder, count);
}

static wick_status open_folder(checkpoint *in, const char *folder) {
    json_t *indexes;
    TRY(folder_list(folder, SHARD_INDEX_SUFFIX, &indexes));
    const bool has_index = json_array_size(indexes) > 0;
    const wick_status status = has_index ? open_one_of(in, folder, indexes) : WICK_OK;
    json_decref(indexes);
    if (has_index) return status;

    TRY(folder_list(folder, SHARD_SUFFIX, &in->shard_names));
    if (json_array_size(in->shard_names) == 0)
        return FAIL(WICK_INVALID, "%s: the folder holds no " SHARD_SUFFIX " files", folder);
    return open_shards(in, folder);
}

static int compare_names(const void *left, const void *right) {
    const stored_tensor *const *a = left, *const *b = right;
    return strcmp((*a)->name, (*b)->name);
}

static wick_status list_tensors(checkpoint *in) {
    size_t count = 0;
    for (size_t shard = 0; shard < in->shard_count; shard++) count += in->shards[shard].count;
    in->tensors = calloc(count + 1, sizeof *in->tensors);
    in->by_name = calloc(count + 1, sizeof *in->by_name);
    if (!in->tensors || !in->by_name) return FAIL_NO_MEMORY();
    for (size_t shard = 0; shard < in->shard_count; shard++) {
        for (size_t i = 0; i < in->shards[shard].count; i++, in->count++) {
            in->shards[shard].tensors[i].shard = shard;
            in->tensors[in->count] = in->by_name[in->count] = &in->shards[shard].tensors[i];
        }
    }
    qsort(in->by_name, in->count, sizeof *in->by_name, compare_names);
    for (size_t i = 1; i < in->count; i++) {
        const stored_tensor *a = in->by_name[i - 1], *b = in->by_name[i];
        if (strcmp(a->name, b->name) == 0)
            return FAIL(WICK_MALFORMED, "tensor '%.200s' is in both %s and %s", a->name,
                        a->file->path, b->file->path);
    }
    return WICK_OK;
}

// A tensor that the index leaves out is kept, as Hugging Face's loader keeps it.
static wick_status check_against_index(const checkpoint *in) {
    json_t *map = json_object_get(in->index, "weight_map"), *shard;
    const char *name;
    json_object_foreach(map, name, shard) {
        const stored_tensor *tensor = checkpoint_find(in, name);
        if (!tensor || !json_equal(shard, json_array_get(in->shard_names, tensor->shard)))
            return FAIL(WICK_MALFORMED, "the index puts tensor '%.200s' in %s, which lacks it",
                        name, json_string_value(shard));
    }
    return WICK_OK;
}

static wick_status load(checkpoint *in, const char *path) {
    if (path_is_folder(path)) {
        TRY(open_folder(in, path));
    } else if (path_ends_with(path, ".json")) {
        TRY(open_index(in, path));
    } else {
        TRY(allocate_shards(in, 1));
        TRY(safetensors_open(&in->shards[0], path));
    }
    TRY(list_tensors(in));
    if (in->index) TRY_IN(check_against_index(in), "%s", path);
    return WICK_OK;
}

wick_status checkpoint_open(const char *path, checkpoint **out_checkpoint) {
    checkpoint *in = calloc(1, sizeof *in);
    const wick_status status = in ? load(in, path) : FAIL_NO_MEMORY();
    if (status != WICK_OK) checkpoint_close(in);
    *out_checkpoint = status == WICK_OK ? in : NULL;
    return status;
}

void checkpoint_close(checkpoint *in) {
    if (!in) return;
    for (size_t i = 0; i < in->shard_count; i++) safetensors_close(&in->shards[i]);
    json_decref(in->shard_names);
    json_decref(in->index);
    free(in->index_name);
    free(in->shards);
    free(in->tensors);
    free(in->by_name);
    free(in);
}

const stored_tensor *checkpoint_find(const checkpoint *in, const char *name) {
    const stored_tensor *key = &(stored_tensor){.name = name};
    const stored_tensor **found =
        bsearch(&key, in->by_name, in->count, sizeof *in->by_name, compare_names);
    return found ? *found : NULL;
}
