#include "files/checkpoint.h"

#include "files/shard_index.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

wick_status checkpoint_create_file(output *files, const char *path, const checkpoint *like,
                                   stored_tensor *tensors, size_t count) {
    // Where shards disagree, the first one wins.
    json_t *metadata = NULL;
    wick_status status = WICK_OK;
    for (size_t i = 0; like && i < like->shard_count; i++) {
        if (!like->shards[i].metadata) continue;
        if (!metadata) metadata = json_object();
        if (json_object_update_missing(metadata, like->shards[i].metadata) != 0)
            status = FAIL_NO_MEMORY();
    }
    if (status == WICK_OK) status = safetensors_create(files, path, metadata, tensors, count);
    json_decref(metadata);
    return status;
}

typedef struct folder_writer {
    output *files;
    const char *folder;
    const checkpoint *like;
    json_t *written;    // Its keys are the names of the shards that are written or removed.
    json_t *weight_map; // For the new index.
    json_int_t total_size;
} folder_writer;

static wick_status join(const folder_writer *out, const char *name, char path[PATH_MAX]) {
    const char *slash = path_ends_with(out->folder, "/") ? "" : "/";
    if (snprintf(path, PATH_MAX, "%s%s%s", out->folder, slash, name) < PATH_MAX) return WICK_OK;
    return FAIL(WICK_LIMIT, "%.200s: the path is too long", out->folder);
}

// Whatever an index calls a shard, the new one is a .safetensors file directly in the folder. So
// no input can make the output replace something else.
static void name_shard(const checkpoint *like, size_t shard, char name[NAME_MAX + 1]) {
    const char *old = json_string_value(json_array_get(like->shard_names, shard));
    if (old && !strchr(old, '/') && path_ends_with(old, SHARD_SUFFIX))
        snprintf(name, NAME_MAX + 1, "%s", old);
    else
        snprintf(name, NAME_MAX + 1, "model-%05zu-of-%05zu" SHARD_SUFFIX, shard + 1,
                 like->shard_count);
}

static wick_status add_shard(folder_writer *out, size_t shard, stored_tensor *tensors,
                             size_t count) {
    char name[NAME_MAX + 1], path[PATH_MAX];
    name_shard(out->like, shard, name);
    TRY(join(out, name, path));
    TRY(safetensors_create(out->files, path, out->like->shards[shard].metadata, tensors, count));
    if (json_object_set_new(out->written, name, json_true()) != 0)
        return FAIL(WICK_INVALID, "%s: an index cannot hold a name that is not UTF-8", path);
    for (size_t i = 0; i < count; i++) {
        if (json_object_get(out->weight_map, tensors[i].name))
            return FAIL(WICK_INVALID, "%s: tensor '%.200s': the name is already in use", path,
                        tensors[i].name);
        if (json_object_set_new(out->weight_map, tensors[i].name, json_string(name)) != 0)
            return FAIL_NO_MEMORY();
        out->total_size += stored_bytes(&tensors[i]);
    }
    return WICK_OK;
}

static wick_status add_index(const folder_writer *out, const char *path) {
    json_t *index = out->like->index ? json_copy(out->like->index) : json_object();
    json_t *old = json_object_get(index, "metadata");
    json_t *metadata = json_is_object(old) ? json_copy(old) : json_object();
    int failures = json_object_set_new(metadata, "total_size", json_integer(out->total_size));
    failures += json_object_set_new(index, "metadata", metadata);
    failures += json_object_set(index, "weight_map", out->weight_map);
    char *encoded = failures ? NULL : json_dumps(index, JSON_INDENT(2) | JSON_SORT_KEYS);
    json_decref(index);
    const wick_status status =
        encoded ? output_add_text(out->files, path, encoded) : FAIL_NO_MEMORY();
    free(encoded);
    return status;
}

// The shards of the checkpoint that is being replaced. An index that cannot be read names none.
static wick_status remove_old_shards(const folder_writer *out, const char *index_path) {
    json_t *index, *names = NULL;
    if (shard_index_read(index_path, &index) != WICK_OK) return WICK_OK;
    wick_status status = shard_index_list(index, &names);
    for (size_t i = 0; status == WICK_OK && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (json_object_get(out->written, name) || strchr(name, '/') ||
            !path_ends_with(name, SHARD_SUFFIX))
            continue;
        char path[PATH_MAX];
        status = join(out, name, path);
        if (status == WICK_OK) status = output_add_removal(out->files, path);
        if (status == WICK_OK && json_object_set_new(out->written, name, json_false()) != 0)
            status = FAIL_NO_MEMORY();
    }
    json_decref(names);
    json_decref(index);
    return status;
}

// Loaders prefer model.safetensors to model.safetensors.index.json, and would get the old weights.
static wick_status check_not_shadowed(const folder_writer *out, const char *index_path) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s", (int)(strlen(index_path) - strlen(".index.json")),
             index_path);
    if (json_object_get(out->written, path_last_part(path)) || access(path, F_OK) != 0)
        return WICK_OK;
    return FAIL(WICK_INVALID, "%s would be loaded in place of the new shards; move it away", path);
}

static wick_status fill_folder(folder_writer *out, stored_tensor *tensors, size_t count) {
    if (!out->written || !out->weight_map) return FAIL_NO_MEMORY();
    TRY(output_add_folder(out->files, out->folder));
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && tensors[end].shard == tensors[first].shard) end++;
        TRY(add_shard(out, tensors[first].shard, tensors + first, end - first));
    }
    const char *name = out->like->index_name;
    if (!name || !path_ends_with(name, SHARD_INDEX_SUFFIX)) name = SHARD_INDEX_USUAL_NAME;
    char index_path[PATH_MAX];
    TRY(join(out, name, index_path));
    TRY(add_index(out, index_path));
    TRY(remove_old_shards(out, index_path));
    return check_not_shadowed(out, index_path);
}

wick_status checkpoint_create_folder(output *files, const char *path, const checkpoint *like,
                                     stored_tensor *tensors, size_t count) {
    folder_writer out = {files, path, like, json_object(), json_object(), 0};
    const wick_status status = fill_folder(&out, tensors, count);
    json_decref(out.written);
    json_decref(out.weight_map);
    return status;
}
