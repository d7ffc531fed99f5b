#include "tools/files/companions.h"

#include "support/base/numbers.h"
#include "support/base/words.h"

#include <fnmatch.h>
#include <string.h>

#define CONFIG "config.json"

typedef enum companion_kind { UNRELATED, SETTINGS, TOKENIZER, CODE, ADAPTER } companion_kind;

// The first match holds. A model's folder also has a trainer's state, logs and other formats.
static const struct {
    const char *pattern;
    companion_kind kind;
} companions[] = {
    {"*.safetensors*", UNRELATED},
    {"*.bin", UNRELATED},
    {"*.pt", UNRELATED},
    {"*.pth", UNRELATED},
    {"*.py", CODE},
    {"adapter_config.json", ADAPTER},
    {"tokenizer*", TOKENIZER},
    {"special_tokens_map.json", TOKENIZER},
    {"added_tokens.json", TOKENIZER},
    {"chat_template.*", TOKENIZER},
    {"additional_chat_templates", TOKENIZER},
    {"*vocab*", TOKENIZER},
    {"*merges.txt", TOKENIZER},
    {"*.model", TOKENIZER},
    {"*.spm", TOKENIZER},
    {"*.tiktoken", TOKENIZER},
    {"*.tokenizer", TOKENIZER},
    {"bpe.codes", TOKENIZER},
    {"dict.txt", TOKENIZER},
    {"emoji.json", TOKENIZER},
    {"normalizer.json", TOKENIZER},
    {"tekken.json", TOKENIZER},
    {"*config*.json", SETTINGS},
    {"params.json", SETTINGS},
    {"model_index.json", SETTINGS},
    {"modules.json", SETTINGS},
};

typedef struct copier {
    const new_checkpoint *out;
    const checkpoint_part *part;
    const folder *old;
    bool is_adapter, has_code;
    const char *kept; // The names of the files that stay as they were, with commas.
} copier;

static companion_kind kind_of(const char *name) {
    for (size_t i = 0; i < COUNT_OF(companions); i++)
        if (fnmatch(companions[i].pattern, name, 0) == 0) return companions[i].kind;
    return UNRELATED;
}

// Whether a config has an "auto_map", which names classes in the folder's own Python files.
static bool needs_code(arena *memory, const folder *from) {
    for (const folder_file *item = from->files; item < from->files + from->count; item++)
        if (fnmatch("*config.json", item->name, 0) == 0 &&
            strstr(file_read_whole(memory, item->path).data, "\"auto_map\""))
            return true;
    return false;
}

// A folder gets a model's config or an adapter's, and never both, since transformers loads any
// folder that has an adapter's config as that adapter.
static bool belongs(const copier *copy, const folder_file *item) {
    const companion_kind kind = kind_of(item->name);
    if (kind == ADAPTER) return copy->is_adapter;
    if (strcmp(item->name, CONFIG) == 0) return !copy->is_adapter;
    return kind == CODE ? copy->has_code : kind != UNRELATED;
}

static bool same_bytes(const file_contents *a, const file_contents *b) {
    return a->size == b->size && memcmp(a->data, b->data, a->size) == 0;
}

static void write_file(const copier *copy, const char *name, const file_contents *contents) {
    arena_check(copy->out->memory, output_add_inside(copy->out->files, copy->old->path, name,
                                                     contents->data, contents->size));
}

static void note_kept(copier *copy, const char *name) {
    copy->kept =
        arena_print(copy->out->memory, "%s%s%s", copy->kept, *copy->kept ? ", " : "", name);
}

// Edits the text, so that no other byte changes. A JSON parser would refuse Python's `Infinity`.
static file_contents with_dtype(arena *memory, file_contents config, dtype type) {
    for (size_t at = 0; type != DTYPE_UNKNOWN && at < config.size; at++) {
        const char *key = config.data + at;
        if (strncmp(key, "\"dtype\"", 7) != 0 && strncmp(key, "\"torch_dtype\"", 13) != 0) continue;
        const char *value = strchr(key + 1, '"') + 1;
        value += strspn(value, ": \t\r\n");
        if (*value++ != '"') continue;
        const size_t length = strcspn(value, "\"");
        if (!is_one_of(arena_string(memory, value, length), "float16 bfloat16 float32 float64"))
            continue;
        config.data = arena_print(memory, "%.*s%s%s", (int)(value - config.data), config.data,
                                  dtypes[type].name, value + length);
        config.size = strlen(config.data);
    }
    return config;
}

// A config that stays must still tell the new weights' dtype, unless they are only a variant.
static void copy_config(copier *copy, dtype type, bool type_changed) {
    arena *memory = copy->out->memory;
    const folder_file *theirs = folder_find(&copy->part->listing, CONFIG);
    const folder_file *own = folder_find(copy->old, CONFIG);
    if (copy->is_adapter || (!theirs && !own)) return;
    const bool shares_config = own && family_is_variant(copy->part->entry.family);
    if (shares_config) type = DTYPE_UNKNOWN;

    const file_contents given = file_read_whole(memory, theirs ? theirs->path : own->path);
    const file_contents typed = with_dtype(memory, given, type);
    file_contents chosen = type_changed || !theirs ? typed : given;
    if (own) {
        const file_contents present = file_read_whole(memory, own->path);
        const file_contents retyped = with_dtype(memory, present, type);
        if (!same_bytes(&retyped, &typed) && !copy->out->force) {
            note_kept(copy, CONFIG);
            chosen = retyped;
        }
        if (same_bytes(&chosen, &present)) return;
    }
    write_file(copy, CONFIG, &chosen);
}

static bool differs(const copier *copy, const folder_file *item) {
    const folder_file *own = folder_find(copy->old, item->name);
    if (!own || path_is_folder(item->path) || path_is_same_file(item->path, own->path))
        return false;
    const file_contents given = file_read_whole(copy->out->memory, item->path);
    const file_contents present = file_read_whole(copy->out->memory, own->path);
    return !same_bytes(&given, &present);
}

static void copy_file(copier *copy, const folder_file *item) {
    if (folder_find(copy->old, item->name)) {
        if (!differs(copy, item)) return;
        if (!copy->out->force) {
            note_kept(copy, item->name);
            return;
        }
    }
    const file_contents contents = file_read_whole(copy->out->memory, item->path);
    write_file(copy, item->name, &contents);
}

static void copy_templates(const copier *copy, const folder_file *item) {
    arena *memory = copy->out->memory;
    const folder from = folder_list(memory, item->path);
    const folder old = folder_list(memory, path_inside(memory, copy->old->path, item->name));
    copier inner = {.out = copy->out, .old = &old, .kept = ""};
    arena_check(memory, output_add_folder(copy->out->files, old.path));
    for (size_t i = 0; i < from.count; i++)
        if (path_ends_with(from.files[i].name, ".jinja")) copy_file(&inner, &from.files[i]);
}

// A tokenizer is kept or replaced as a whole, since a mixture of two tokenizers' files is neither.
static bool keeps_own_tokenizer(const copier *copy) {
    const folder *from = &copy->part->listing;
    for (size_t i = 0; i < from->count && !copy->out->force; i++)
        if (kind_of(from->files[i].name) == TOKENIZER && differs(copy, &from->files[i]))
            return true;
    return false;
}

void companions_copy(const new_checkpoint *out, const checkpoint_part *part, const folder *old,
                     dtype type, bool type_changed) {
    const folder *from = &part->listing;
    const char *family = part->entry.family;
    copier copy = {.out = out, .part = part, .old = old, .kept = ""};
    copy.is_adapter =
        strcmp(family, ADAPTER_FAMILY) == 0 || family_is_variant_of(family, ADAPTER_FAMILY);
    copy.has_code = needs_code(out->memory, from);

    copy_config(&copy, type, type_changed);
    const bool keeps_tokenizer = keeps_own_tokenizer(&copy);
    if (keeps_tokenizer) note_kept(&copy, "tokenizer");
    for (const folder_file *item = from->files; item < from->files + from->count; item++) {
        if (!belongs(&copy, item) || strcmp(item->name, CONFIG) == 0) continue;
        if (keeps_tokenizer && kind_of(item->name) == TOKENIZER) continue;
        if (!path_is_folder(item->path))
            copy_file(&copy, item);
        else if (strcmp(item->name, "additional_chat_templates") == 0)
            copy_templates(&copy, item);
    }
    if (*copy.kept)
        out->note("%s keeps its own %s; --force takes those of %s", old->path, copy.kept,
                  from->path);
}
