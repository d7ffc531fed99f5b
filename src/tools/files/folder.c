#include "tools/files/folder.h"

#include "support/base/numbers.h"
#include "support/base/words.h"
#include "tools/files/shard_index.h"

#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

#define DIFFUSERS_FAMILY "diffusion_pytorch_model"
#define DIGITS "0123456789"

// ---- Names ----

// The length of a variant's plain family. Any other family is all plain.
static size_t plain_length(const char *family) {
    const char *first = strchr(family, '.'), *last = strrchr(family, '.');
    if (!first) return strlen(family);
    // After a standard name, any word but a number is a variant. In other names a dot often starts
    // something else, so only the well-known variants count.
    if (family_is_standard(family) && first[1 + strspn(first + 1, DIGITS)]) return first - family;
    const bool known = is_one_of(last + 1, "fp32 fp16 bf16 fp8 ema non_ema");
    return known ? (size_t)(last - family) : strlen(family);
}

static bool has_stem(const char *family, const char *stem) {
    return strcspn(family, ".") == strlen(stem) && strncmp(family, stem, strlen(stem)) == 0;
}

bool family_is_standard(const char *family) {
    return has_stem(family, USUAL_FAMILY) || has_stem(family, DIFFUSERS_FAMILY) ||
           has_stem(family, ADAPTER_FAMILY);
}

bool family_is_variant(const char *family) {
    return family[plain_length(family)] != '\0';
}

bool family_is_variant_of(const char *family, const char *plain) {
    const size_t length = plain_length(family);
    return family[length] && strncmp(family, plain, length) == 0 && !plain[length];
}

bool family_prefers_index(const char *family) {
    return has_stem(family, DIFFUSERS_FAMILY);
}

const char *family_index_name(arena *memory, const char *family) {
    const int length = (int)plain_length(family);
    return arena_print(memory, "%.*s" SHARD_SUFFIX ".index%s.json", length, family,
                       family + length);
}

static void cut(char *at, size_t length) {
    memmove(at, at + length, strlen(at + length) + 1);
}

static bool cut_word(char *name, const char *word) {
    char *at = strcasestr(name, word);
    if (at) cut(at, strlen(word));
    return at != NULL;
}

// As in "-00001-of-00002".
static bool cut_shard_numbers(char *name, folder_file *out) {
    for (char *at = name; (at = strchr(at, '-')); at++) {
        char *middle = at + 1 + strspn(at + 1, DIGITS), *end;
        if (middle == at + 1 || strncmp(middle, "-of-", 4) != 0 || !strspn(middle + 4, DIGITS))
            continue;
        out->number = strtol(at + 1, NULL, 10);
        out->total = strtol(middle + 4, &end, 10);
        cut(at, end - at);
        return true;
    }
    return false;
}

// Loaders have put the variant in several places, so the family is whatever is left of the name.
folder_file folder_file_at(arena *memory, const char *path) {
    folder_file found = {.name = path_last_part(path), .path = path, .family = ""};
    char *rest = arena_print(memory, "%s", found.name);
    if (path_ends_with(rest, SHARD_SUFFIX)) {
        cut_word(rest, SHARD_SUFFIX);
        cut_word(rest, SHARD_SUFFIX); // As in model.safetensors-00001-of-00002.safetensors.
        found.form = cut_shard_numbers(rest, &found) ? WEIGHTS_SHARD : WEIGHTS_WHOLE;
    } else if (path_ends_with(rest, ".json") && cut_word(rest, SHARD_SUFFIX) &&
               cut_word(rest, ".index")) {
        cut_word(rest, ".json");
        found.form = WEIGHTS_INDEX;
    }
    if (found.form != NOT_WEIGHTS) found.family = rest;
    return found;
}

// ---- Listing ----

typedef struct listing {
    arena *memory;
    DIR *stream;
    folder found;
} listing;

static void read_entries(void *context) {
    listing *list = context;
    for (const struct dirent *item; (item = readdir(list->stream));) {
        if (item->d_name[0] == '.') continue;
        const char *path = path_inside(list->memory, list->found.path, item->d_name);
        const folder_file found = folder_file_at(list->memory, path);
        *ARENA_PUSH(list->memory, list->found.files, list->found.count) = found;
    }
}

static int compare_names(const void *left, const void *right) {
    const folder_file *a = left, *b = right;
    return strcmp(a->name, b->name);
}

folder folder_list(arena *memory, const char *path) {
    listing list = {.memory = memory, .found.path = path};
    if (!path_is_folder(path)) return list.found;
    list.stream = opendir(path);
    if (!list.stream) arena_unwind(memory, FAIL_ERRNO(path, "list"));
    const wick_status status = arena_try(memory, read_entries, &list);
    closedir(list.stream);
    arena_check(memory, status);
    if (list.found.count)
        qsort(list.found.files, list.found.count, sizeof(folder_file), compare_names);
    return list.found;
}

const folder_file *folder_find(const folder *in, const char *name) {
    if (in->count == 0) return NULL;
    return bsearch(&(folder_file){.name = name}, in->files, in->count, sizeof(folder_file),
                   compare_names);
}

const folder_file *folder_find_form(const folder *in, const char *family, weights_form form) {
    for (size_t i = 0; i < in->count; i++)
        if (in->files[i].form == form && strcmp(in->files[i].family, family) == 0)
            return &in->files[i];
    return NULL;
}

// ---- Choosing a checkpoint ----

// Saving a model as one file deletes its old shards, and leaves their index.
static bool is_stale(arena *memory, const folder *in, const folder_file *index) {
    const char **names;
    size_t count;
    if (shard_index_names(memory, index->path, &names, &count) != WICK_OK) return true;
    for (size_t i = 0; i < count; i++)
        if (access(path_inside(memory, in->path, names[i]), F_OK) != 0) return true;
    return false;
}

const folder_file *folder_entry(arena *memory, const folder *in, const char *family) {
    const folder_file *whole = folder_find_form(in, family, WEIGHTS_WHOLE);
    const folder_file *index = folder_find_form(in, family, WEIGHTS_INDEX);
    if (whole && index && family_prefers_index(family) && !is_stale(memory, in, index))
        return index;
    return whole ? whole : index ? index : folder_find_form(in, family, WEIGHTS_SHARD);
}

// The text is searched, and not parsed, since a config may hold `Infinity`, which is not JSON.
static const folder_file *entry_in_config(arena *memory, const folder *in) {
    static const char key[] = "\"transformers_weights\"";
    const folder_file *config = folder_find(in, "config.json");
    const char *at = config ? strstr(file_read_whole(memory, config->path).data, key) : NULL;
    if (!at) return NULL;
    at += strlen(key);
    at += strspn(at, ": \t\r\n");
    if (*at++ != '"') return NULL;
    const folder_file *named = folder_find(in, arena_string(memory, at, strcspn(at, "\"")));
    return named && named->form != NOT_WEIGHTS ? named : NULL;
}

static bool is_model_variant(const folder_file *item) {
    return family_is_variant_of(item->family, USUAL_FAMILY) ||
           family_is_variant_of(item->family, DIFFUSERS_FAMILY);
}

static bool is_plain_index(const folder_file *item) {
    return item->form == WEIGHTS_INDEX && !family_is_variant(item->family);
}

static bool is_unusual_index(const folder_file *item) {
    return item->form == WEIGHTS_INDEX && !family_is_standard(item->family);
}

static bool is_weights(const folder_file *item) {
    return item->form != NOT_WEIGHTS;
}

// The family of the files that pass `test`, unless there are several, or none.
static const char *only_family(const folder *in, bool (*test)(const folder_file *item)) {
    const char *family = NULL;
    for (size_t i = 0; i < in->count; i++) {
        if (!test(&in->files[i])) continue;
        if (family && strcmp(family, in->files[i].family) != 0) return NULL;
        family = in->files[i].family;
    }
    return family;
}

const folder_file *folder_main_entry(arena *memory, const folder *in) {
    const char *sole = only_family(in, is_weights);
    const char *const families[] = {
        USUAL_FAMILY,
        DIFFUSERS_FAMILY,
        only_family(in, is_model_variant),
        only_family(in, is_plain_index),
        only_family(in, is_unusual_index),
        folder_find(in, "adapter_config.json") ? ADAPTER_FAMILY : NULL,
        sole && family_is_standard(sole) ? sole : NULL,
    };
    const folder_file *entry = entry_in_config(memory, in);
    for (size_t i = 0; !entry && i < COUNT_OF(families); i++)
        if (families[i]) entry = folder_entry(memory, in, families[i]);
    return entry;
}

// ---- Components ----

bool folder_is_pipeline(const folder *in) {
    return folder_find(in, "model_index.json") != NULL;
}

// Both manifests give a component's folder as a string of its own.
size_t folder_components(arena *memory, const folder *in, const char ***out_names) {
    const folder_file *manifest =
        folder_find(in, folder_is_pipeline(in) ? "model_index.json" : "modules.json");
    const char *contents = manifest ? file_read_whole(memory, manifest->path).data : "";
    size_t count = 0;
    *out_names = NULL;
    for (size_t i = 0; i < in->count; i++) {
        const folder_file *item = &in->files[i];
        if (strstr(contents, arena_print(memory, "\"%s\"", item->name)) &&
            path_is_folder(item->path))
            *ARENA_PUSH(memory, *out_names, count) = item->name;
    }
    return count;
}
