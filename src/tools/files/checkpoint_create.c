#include "tools/files/checkpoint_create.h"

#include "tools/files/companions.h"
#include "tools/files/replacement.h"

#include <stdlib.h>
#include <string.h>

void checkpoint_create_file(const new_checkpoint *out) {
    replacement_check_file(out);
    // Where shards disagree, the first one wins.
    json_t *metadata = NULL;
    wick_status status = WICK_OK;
    for (size_t i = 0; out->like && i < out->like->shard_count; i++) {
        json_t *own = out->like->shards[i]->contents.metadata;
        if (!own) continue;
        if (!metadata) metadata = json_object();
        if (json_object_update_missing(metadata, own) != 0) status = FAIL_NO_MEMORY();
    }
    if (status == WICK_OK)
        status = safetensors_create(out->files, out->path, metadata, out->tensors, out->count);
    json_decref(metadata);
    arena_check(out->memory, status);
}

// Writes the folder itself, or one of its components.
typedef struct part_writer {
    new_checkpoint out; // With the part's own path and tensors.
    const checkpoint_part *like;
    folder old;
    const char *family;
    size_t shard_count;
    size_t *starts;     // Each shard's first tensor, and then the end.
    const char **names; // Each shard's, and then the index's.
    bool has_index;
    dtype type;
} part_writer;

// ---- Names ----

// Files that no loader looks for take the name of the checkpoint that they replace.
static const char *choose_family(const part_writer *part) {
    if (*part->like->entry.family) return part->like->entry.family;
    const folder_file *entry = folder_main_entry(part->out.memory, &part->old);
    return entry && !family_is_variant(entry->family) ? entry->family : USUAL_FAMILY;
}

static void find_shards(part_writer *part) {
    const stored_tensor *tensors = part->out.tensors;
    part->starts = ARENA_NEW(part->out.memory, size_t, part->like->shard_count + 1);
    for (size_t i = 0; i < part->out.count; i++)
        if (i == 0 || tensors[i].shard != tensors[i - 1].shard)
            part->starts[part->shard_count++] = i;
    part->starts[part->shard_count] = part->out.count;
}

// Whatever an index calls a shard, the new one is a .safetensors file directly in the folder. So
// no input can make the output replace something else.
static bool keeps_shard_names(const part_writer *part) {
    for (size_t i = 0; i < part->like->shard_count; i++) {
        const char *name = part->out.like->shards[part->like->first_shard + i]->name;
        if (!name || strchr(name, '/') || !path_ends_with(name, SHARD_SUFFIX)) return false;
    }
    return part->shard_count == part->like->shard_count;
}

static void name_files(part_writer *part) {
    arena *memory = part->out.memory;
    const folder_file *entry = &part->like->entry;
    const bool same = keeps_shard_names(part);
    part->names = ARENA_NEW(memory, const char *, part->shard_count + 1);
    for (size_t i = 0; i < part->shard_count; i++)
        part->names[i] = same ? part->out.like->shards[part->like->first_shard + i]->name
                              : arena_print(memory, "%s-%05zu-of-%05zu" SHARD_SUFFIX, part->family,
                                            i + 1, part->shard_count);
    part->has_index = entry->form != WEIGHTS_WHOLE;
    // PEFT cannot load a sharded adapter, so a lone shard becomes its whole file.
    if (!*entry->family && part->shard_count == 1 && strcmp(part->family, ADAPTER_FAMILY) == 0) {
        part->names[0] = ADAPTER_FAMILY SHARD_SUFFIX;
        part->has_index = false;
    }
    const bool same_index = entry->form == WEIGHTS_INDEX && *entry->family;
    part->names[part->shard_count] =
        same_index ? entry->name : family_index_name(memory, part->family);
}

// ---- Files ----

static wick_status map_weights(const part_writer *part, json_t *map) {
    for (size_t shard = 0; shard < part->shard_count; shard++) {
        for (size_t i = part->starts[shard]; i < part->starts[shard + 1]; i++) {
            const char *name = part->out.tensors[i].name;
            if (json_object_get(map, name))
                return FAIL(WICK_INVALID, "tensor '%.200s': the name is already in use", name);
            if (json_object_set_new(map, name, json_string(part->names[shard])) != 0)
                return FAIL(WICK_INVALID, "an index cannot hold the name %s", part->names[shard]);
        }
    }
    return WICK_OK;
}

static json_t *index_metadata(const part_writer *part) {
    json_int_t bytes = 0, elements = 0;
    for (size_t i = 0; i < part->out.count; i++) {
        bytes += stored_bytes(&part->out.tensors[i]);
        elements += shape_length(&part->out.tensors[i].shape);
    }
    json_t *old = json_object_get(part->like->index, "metadata");
    json_t *metadata = json_is_object(old) ? json_copy(old) : json_object();
    int failures = json_object_set_new(metadata, "total_size", json_integer(bytes));
    if (json_object_get(metadata, "dtype") && part->type != DTYPE_UNKNOWN)
        failures += json_object_set_new(metadata, "dtype", json_string(dtypes[part->type].name));
    if (json_integer_value(json_object_get(metadata, "total_parameters")) > elements)
        json_object_del(metadata, "total_parameters");
    if (failures) json_decref(metadata);
    return failures ? NULL : metadata;
}

static wick_status write_index(const part_writer *part, const char *path) {
    json_t *index = part->like->index ? json_copy(part->like->index) : json_object();
    int failures = json_object_set_new(index, "metadata", index_metadata(part));
    failures += json_object_set_new(index, "weight_map", json_object());
    wick_status status =
        failures ? FAIL_NO_MEMORY() : map_weights(part, json_object_get(index, "weight_map"));
    char *encoded = status == WICK_OK ? json_dumps(index, JSON_INDENT(2) | JSON_SORT_KEYS) : NULL;
    json_decref(index);
    TRY_IN(status, "%s", path);
    status = encoded ? output_add_bytes(part->out.files, path, encoded, strlen(encoded))
                     : FAIL_NO_MEMORY();
    free(encoded);
    return status;
}

static void write_weights(part_writer *part) {
    const new_checkpoint *out = &part->out;
    part->family = choose_family(part);
    find_shards(part);
    name_files(part);
    replacement_clear_folder(out, &part->old, part->family, part->names,
                             part->shard_count + part->has_index);
    for (size_t i = 0; i < part->shard_count; i++) {
        stored_tensor *first = &out->tensors[part->starts[i]];
        const char *path = path_inside(out->memory, out->path, part->names[i]);
        json_t *metadata = out->like->shards[first->shard]->contents.metadata;
        arena_check(out->memory, safetensors_create(out->files, path, metadata, first,
                                                    part->starts[i + 1] - part->starts[i]));
    }
    if (!part->has_index) return;
    const char *path = path_inside(out->memory, out->path, part->names[part->shard_count]);
    arena_check(out->memory, write_index(part, path));
}

// ---- The dtype of a model: the floating one with the most elements ----

typedef struct dtype_tally {
    int64_t elements[DTYPE_COUNT];
    dtype most;
} dtype_tally;

static void tally(dtype_tally *counts, const stored_tensor *tensors, size_t count) {
    for (const stored_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        // A config names the dtype that the model computes in, which is never a float8.
        if (dtypes[tensor->dtype].kind != WICK_FLOAT || dtype_is_float8(tensor->dtype)) continue;
        counts->elements[tensor->dtype] += shape_length(&tensor->shape);
        if (counts->most == DTYPE_UNKNOWN ||
            counts->elements[tensor->dtype] > counts->elements[counts->most])
            counts->most = tensor->dtype;
    }
}

static void write_part(part_writer *part) {
    const new_checkpoint *out = &part->out;
    dtype_tally before = {.most = DTYPE_UNKNOWN}, after = before;
    for (size_t i = 0; i < part->like->shard_count; i++) {
        const safetensors *shard = &out->like->shards[part->like->first_shard + i]->contents;
        tally(&before, shard->tensors, shard->count);
    }
    tally(&after, out->tensors, out->count);
    part->type = after.most;
    part->old = folder_list(out->memory, out->path);
    arena_check(out->memory, output_add_folder(out->files, out->path));
    if (out->count) write_weights(part);
    if (out->is_model)
        companions_copy(out, part->like, &part->old, after.most,
                        out->converts || after.most != before.most);
}

void checkpoint_create_folder(const new_checkpoint *out) {
    size_t next = 0;
    for (size_t n = 0; n < out->like->part_count; n++) {
        const checkpoint_part *like = &out->like->parts[n];
        const size_t first = next, prefix_length = strlen(like->prefix);
        for (; next < out->count; next++) {
            stored_tensor *tensor = &out->tensors[next];
            if (tensor->shard >= like->first_shard + like->shard_count) break;
            if (strncmp(tensor->name, like->prefix, prefix_length) == 0)
                tensor->name += prefix_length;
        }
        part_writer part = {.out = *out, .like = like};
        if (n > 0) part.out.path = path_inside(out->memory, out->path, like->prefix);
        part.out.tensors += first;
        part.out.count = next - first;
        if (n == 0 || part.out.count > 0 || (out->is_model && like->shard_count == 0))
            write_part(&part);
    }
}
