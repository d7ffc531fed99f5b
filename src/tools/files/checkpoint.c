#include "tools/files/checkpoint.h"

#include "tools/files/shard_index.h"

#include <stdlib.h>
#include <string.h>

#define REFUSE(in, ...) arena_raise(&(in)->memory, __VA_ARGS__)

// Shards join the part that was added last.
static checkpoint_part *add_part(checkpoint *in, const char *prefix, folder listing) {
    checkpoint_part *part = ARENA_PUSH(&in->memory, in->parts, in->part_count);
    *part = (checkpoint_part){
        .prefix = prefix, .listing = listing, .entry.family = "", .first_shard = in->shard_count};
    return part;
}

static void add_shard(checkpoint *in, const char *name, const char *path) {
    checkpoint_part *part = &in->parts[in->part_count - 1];
    checkpoint_shard *shard = ARENA_NEW(&in->memory, checkpoint_shard, 1);
    shard->name = name;
    *ARENA_PUSH(&in->memory, in->shards, in->shard_count) = shard;
    part->shard_count++;
    arena_check(&in->memory, safetensors_open(&shard->contents, path));
    for (size_t i = 0; i < shard->contents.count; i++) {
        stored_tensor *tensor = &shard->contents.tensors[i];
        tensor->shard = in->shard_count - 1;
        if (*part->prefix)
            tensor->name = arena_print(&in->memory, "%s%s", part->prefix, tensor->name);
    }
}

static void open_index(checkpoint *in, checkpoint_part *part) {
    arena_check(&in->memory, shard_index_read(part->entry.path, &part->index));
    const char **names;
    const size_t count = shard_index_list(&in->memory, part->index, &names);
    if (count == 0) REFUSE(in, WICK_MALFORMED, "%s: 'weight_map' is empty", part->entry.path);
    for (size_t i = 0; i < count; i++) {
        const char *path = path_inside(&in->memory, part->listing.path, names[i]);
        if (!path_exists(path))
            REFUSE(in, WICK_IO, "%s is incomplete: %s is missing", part->entry.path, path);
        add_shard(in, names[i], path);
    }
}

static bool has_shard(const folder *listing, const folder_file *like, long number) {
    for (const folder_file *item = listing->files; item < listing->files + listing->count; item++)
        if (item->form == WEIGHTS_SHARD && item->number == number && item->total == like->total &&
            strcmp(item->family, like->family) == 0)
            return true;
    return false;
}

// With no index, only their names tell whether all the shards are there. Some count from 0.
static void add_loose_file(checkpoint *in, const folder *listing, const folder_file *item) {
    if (item->form == WEIGHTS_SHARD) {
        const long last = item->total - has_shard(listing, item, 0);
        const long next = item->number < last ? item->number + 1 : 1;
        if (last > 0 && !has_shard(listing, item, next))
            REFUSE(in, WICK_MALFORMED, "%s is incomplete: it has %s, but not shard %ld of %ld",
                   listing->path, item->name, next, item->total);
    }
    add_shard(in, item->name, item->path);
}

static void open_entry(checkpoint *in, checkpoint_part *part, const folder_file *entry) {
    const folder *listing = &part->listing;
    part->entry = *entry;
    if (entry->form == WEIGHTS_INDEX) open_index(in, part);
    if (entry->form == WEIGHTS_WHOLE) add_shard(in, entry->name, entry->path);
    for (size_t i = 0; entry->form == WEIGHTS_SHARD && i < listing->count; i++)
        if (strcmp(listing->files[i].family, entry->family) == 0)
            add_loose_file(in, listing, &listing->files[i]);
}

static bool has_plain_form(const folder *listing, const folder_file *item) {
    for (size_t i = 0; family_is_variant(item->family) && i < listing->count; i++)
        if (family_is_variant_of(item->family, listing->files[i].family)) return true;
    return false;
}

// A folder with none of the names that loaders look for is read as all its .safetensors files.
static void open_loose_files(checkpoint *in, const folder *listing) {
    for (size_t i = 0; i < listing->count; i++)
        if (listing->files[i].form == WEIGHTS_INDEX)
            REFUSE(in, WICK_INVALID, "%s holds several checkpoints; give the path of one, as in %s",
                   listing->path, listing->files[i].path);
    for (size_t i = 0; i < listing->count; i++)
        if (listing->files[i].form != NOT_WEIGHTS && !has_plain_form(listing, &listing->files[i]))
            add_loose_file(in, listing, &listing->files[i]);
}

static const folder_file *find_pickle(const folder *listing) {
    for (const folder_file *item = listing->files; item < listing->files + listing->count; item++)
        if (strstr(item->name, "model") && path_ends_with(item->name, ".bin")) return item;
    return NULL;
}

static _Noreturn void refuse_empty(checkpoint *in, const folder *listing) {
    const folder_file *pickle = find_pickle(listing);
    REFUSE(in, WICK_INVALID, "%s: the folder holds no " SHARD_SUFFIX " files%s%s", listing->path,
           pickle ? ", and wick does not read pickles such as " : "", pickle ? pickle->name : "");
}

static bool is_read(const checkpoint *in, const checkpoint_part *part, const folder_file *item) {
    for (size_t i = 0; i < part->shard_count; i++)
        if (strcmp(in->shards[part->first_shard + i]->name, item->name) == 0) return true;
    return item->path == part->entry.path;
}

static void list_unread(checkpoint *in, const checkpoint_part *part) {
    for (size_t i = 0; i < part->listing.count; i++) {
        const folder_file *item = &part->listing.files[i];
        if (item->form == NOT_WEIGHTS || is_read(in, part, item)) continue;
        if (!has_plain_form(&part->listing, item))
            *ARENA_PUSH(&in->memory, in->unread, in->unread_count) = item->path;
    }
}

static void open_part(checkpoint *in, checkpoint_part *part) {
    const folder_file *entry = folder_main_entry(&in->memory, &part->listing);
    if (entry)
        open_entry(in, part, entry);
    else
        open_loose_files(in, &part->listing);
}

static void open_component(checkpoint *in, const folder *top, const char *name) {
    const folder listing = folder_list(&in->memory, path_inside(&in->memory, top->path, name));
    checkpoint_part *part = add_part(in, arena_print(&in->memory, "%s/", name), listing);
    open_part(in, part);
    if (part->shard_count > 0) return;
    // Of a pipeline's components, only those that should have weights have a config.json.
    if (folder_is_pipeline(top) && folder_find(&listing, "config.json")) refuse_empty(in, &listing);
    const folder_file *pickle = find_pickle(&listing);
    if (pickle) *ARENA_PUSH(&in->memory, in->unread, in->unread_count) = pickle->path;
}

static void open_folder(checkpoint *in) {
    const folder top = folder_list(&in->memory, in->path);
    const char **components;
    const size_t count = folder_components(&in->memory, &top, &components);
    checkpoint_part *own = add_part(in, "", top);
    if (!folder_is_pipeline(&top) || count == 0) open_part(in, own);
    for (size_t i = 0; i < count; i++) open_component(in, &top, components[i]);
    if (in->shard_count == 0) refuse_empty(in, &top);
    for (size_t i = 0; i < in->part_count; i++) list_unread(in, &in->parts[i]);
}

static void open_file(checkpoint *in) {
    folder_file named = folder_file_at(&in->memory, in->path);
    if (path_ends_with(in->path, ".json")) named.form = WEIGHTS_INDEX;
    const bool belongs_to_model = named.form == WEIGHTS_INDEX ||
                                  (named.form == WEIGHTS_WHOLE && family_is_standard(named.family));
    const char *parent = path_parent(&in->memory, in->path);
    checkpoint_part *part =
        add_part(in, "", belongs_to_model ? folder_list(&in->memory, parent) : (folder){0});
    if (belongs_to_model)
        open_entry(in, part, &named);
    else
        add_shard(in, NULL, in->path);
}

static void list_tensors(checkpoint *in) {
    for (size_t shard = 0; shard < in->shard_count; shard++) {
        const safetensors *contents = &in->shards[shard]->contents;
        for (size_t i = 0; i < contents->count; i++)
            *ARENA_PUSH(&in->memory, in->tensors, in->count) = &contents->tensors[i];
    }
    in->by_name = arena_copy(&in->memory, in->tensors, in->count, sizeof *in->tensors);
    stored_sort(in->by_name, in->count);
    for (size_t i = 1; i < in->count; i++) {
        const stored_tensor *a = in->by_name[i - 1], *b = in->by_name[i];
        if (strcmp(a->name, b->name) == 0)
            REFUSE(in, WICK_MALFORMED,
                   "tensor '%.200s' is in both %s and %s; if each is a checkpoint, give its path",
                   a->name, a->file->path, b->file->path);
    }
}

// A tensor that the index leaves out is kept, as Hugging Face's loader keeps it.
static void check_against_index(checkpoint *in, const checkpoint_part *part) {
    json_t *map = json_object_get(part->index, "weight_map"), *shard;
    const char *name;
    json_object_foreach(map, name, shard) {
        const stored_tensor *tensor =
            checkpoint_find(in, arena_print(&in->memory, "%s%s", part->prefix, name));
        if (!tensor || strcmp(json_string_value(shard), in->shards[tensor->shard]->name) != 0)
            REFUSE(in, WICK_MALFORMED, "%s: the index puts tensor '%.200s' in %s, which lacks it",
                   part->entry.path, name, json_string_value(shard));
    }
}

static void load(void *context) {
    checkpoint *in = context;
    in->path = arena_print(&in->memory, "%s", in->path);
    if (path_is_folder(in->path))
        open_folder(in);
    else
        open_file(in);
    list_tensors(in);
    for (size_t i = 0; i < in->part_count; i++) check_against_index(in, &in->parts[i]);
}

wick_status checkpoint_open(const char *path, checkpoint **out_checkpoint) {
    checkpoint *in = calloc(1, sizeof *in);
    if (in) in->path = path;
    const wick_status status = in ? arena_try(&in->memory, load, in) : FAIL_NO_MEMORY();
    if (status != WICK_OK) checkpoint_close(in);
    *out_checkpoint = status == WICK_OK ? in : NULL;
    return status;
}

void checkpoint_close(checkpoint *in) {
    if (!in) return;
    for (size_t i = 0; i < in->shard_count; i++) safetensors_close(&in->shards[i]->contents);
    for (size_t i = 0; i < in->part_count; i++) json_decref(in->parts[i].index);
    arena_release(&in->memory);
    free(in);
}

const stored_tensor *checkpoint_find(const checkpoint *in, const char *name) {
    return stored_find(in->by_name, in->count, name);
}
