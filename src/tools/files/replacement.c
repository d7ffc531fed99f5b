#include "tools/files/replacement.h"

#include "tools/files/shard_index.h"

#include <string.h>
#include <sys/stat.h>

#define WAYS_OUT "; write somewhere else, or give --force"

typedef struct replacement {
    const new_checkpoint *out;
    const folder *old;
    const stored_tensor **by_name; // The new tensors.
    const char **paths;            // Of the old files that go.
    size_t path_count;
} replacement;

static replacement start(const new_checkpoint *out, const folder *old) {
    replacement plan = {.out = out, .old = old};
    plan.by_name = ARENA_NEW(out->memory, const stored_tensor *, out->count);
    for (size_t i = 0; i < out->count; i++) plan.by_name[i] = &out->tensors[i];
    stored_sort(plan.by_name, out->count);
    return plan;
}

static wick_status check_tensors(const replacement *plan, const safetensors *old) {
    const char *first_lost = NULL;
    size_t lost = 0;
    for (const stored_tensor *was = old->tensors; was < old->tensors + old->count; was++) {
        const stored_tensor *now = stored_find(plan->by_name, plan->out->count, was->name);
        if (!now && lost++ == 0) first_lost = was->name;
        if (now && shape_length(&now->shape) != shape_length(&was->shape))
            return FAIL(WICK_INVALID, "its tensor '%.200s' is %s, and the output's is %s",
                        was->name, shape_print(&was->shape).text, shape_print(&now->shape).text);
    }
    if (lost == 0) return WICK_OK;
    if (lost == 1) return FAIL(WICK_INVALID, "the output lacks its tensor '%.200s'", first_lost);
    return FAIL(WICK_INVALID, "the output lacks %zu of its tensors, such as '%.200s'", lost,
                first_lost);
}

static void check_file(const replacement *plan, const char *path) {
    struct stat facts;
    if (plan->out->force || path_ends_with(path, ".json")) return;
    if (stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size == 0) return;
    safetensors old;
    wick_status status = safetensors_open(&old, path);
    if (status == WICK_OK)
        status = check_tensors(plan, &old);
    else
        status_add_context("it cannot be read");
    safetensors_close(&old);
    if (status != WICK_OK)
        arena_raise(plan->out->memory, WICK_INVALID, "will not replace %s: %s" WAYS_OUT, path,
                    wick_error_message());
}

static void add_file(replacement *plan, const char *path) {
    for (size_t i = 0; i < plan->path_count; i++)
        if (strcmp(plan->paths[i], path) == 0) return;
    *ARENA_PUSH(plan->out->memory, plan->paths, plan->path_count) = path;
}

static void add_form(replacement *plan, const char *family, weights_form form) {
    for (size_t i = 0; i < plan->old->count; i++) {
        const folder_file *item = &plan->old->files[i];
        if (item->form == form && strcmp(item->family, family) == 0) add_file(plan, item->path);
    }
}

// Whatever an index calls a shard, only a .safetensors file directly in the folder goes with it.
static void add_shards(replacement *plan, const char *family) {
    const folder_file *index = folder_find_form(plan->old, family, WEIGHTS_INDEX);
    const char **names;
    size_t count;
    if (!index || shard_index_names(plan->out->memory, index->path, &names, &count) != WICK_OK) {
        add_form(plan, family, WEIGHTS_SHARD);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const folder_file *shard = folder_find(plan->old, names[i]);
        if (shard && path_ends_with(shard->name, SHARD_SUFFIX))
            add_file(plan, shard->path);
        else
            check_file(plan, path_inside(plan->out->memory, plan->old->path, names[i]));
    }
}

// One more tensor in a shard would be in the checkpoint twice, or unknown to its index.
static void check_shard_keeps_its_names(const new_checkpoint *out) {
    safetensors old;
    const bool grows = safetensors_open(&old, out->path) == WICK_OK && old.count < out->count;
    safetensors_close(&old);
    if (grows && !out->force)
        arena_raise(
            out->memory, WICK_INVALID,
            "will not replace %s: it is a shard, and the output has other tensors too" WAYS_OUT,
            out->path);
}

void replacement_check_file(const new_checkpoint *out) {
    arena *memory = out->memory;
    const folder_file target = folder_file_at(memory, out->path);
    const bool loaders_see_it = target.form == WEIGHTS_WHOLE && family_is_standard(target.family);
    const folder old =
        loaders_see_it ? folder_list(memory, path_parent(memory, out->path)) : (folder){0};
    replacement plan = start(out, &old);
    add_file(&plan, out->path);
    const folder_file *entry = folder_entry(memory, &old, target.family);
    const bool has_shards = entry && entry->form != WEIGHTS_WHOLE;
    const bool is_hidden =
        has_shards && entry->form == WEIGHTS_INDEX && family_prefers_index(target.family);
    if (has_shards) add_shards(&plan, target.family);
    for (size_t i = 0; i < plan.path_count; i++) check_file(&plan, plan.paths[i]);
    if (target.form == WEIGHTS_SHARD) check_shard_keeps_its_names(out);
    if (has_shards)
        out->note("loaders will read %s, and not %s; -o %s/ leaves only one",
                  is_hidden ? entry->path : out->path, is_hidden ? out->path : entry->path,
                  old.path);
}

// A variant lives beside the folder's checkpoint. Anything else takes its place.
static const folder_file *displaced_entry(arena *memory, const folder *old, const char *family) {
    const folder_file *entry = folder_entry(memory, old, family);
    if (entry || family_is_variant(family)) return entry;
    entry = folder_main_entry(memory, old);
    return entry && !family_is_variant(entry->family) ? entry : NULL;
}

void replacement_clear_folder(const new_checkpoint *out, const folder *old, const char *family,
                              const char *const *names, size_t name_count) {
    arena *memory = out->memory;
    replacement plan = start(out, old);
    for (size_t i = 0; i < name_count; i++)
        add_file(&plan, path_inside(memory, old->path, names[i]));
    const size_t overwritten = plan.path_count;

    const folder_file *entry = displaced_entry(memory, old, family);
    // Where one whole file replaces another, any shards beside it were hidden already, and stay.
    const bool swaps_one_file = entry && name_count == 1 && strcmp(entry->name, names[0]) == 0 &&
                                !family_prefers_index(family);
    if (entry && !swaps_one_file) {
        add_form(&plan, entry->family, WEIGHTS_WHOLE);
        add_form(&plan, entry->family, WEIGHTS_INDEX);
        if (entry->form != WEIGHTS_WHOLE || folder_find_form(old, entry->family, WEIGHTS_INDEX))
            add_shards(&plan, entry->family);
    }
    for (size_t i = 0; i < plan.path_count; i++) check_file(&plan, plan.paths[i]);
    for (size_t i = overwritten; i < plan.path_count; i++)
        arena_check(memory, output_add_removal(out->files, plan.paths[i]));
}
