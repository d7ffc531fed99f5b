// The files of a model's folder, and which of them Hugging Face's loaders read.
//
// The files of one checkpoint are a family. That of "model.fp16" is model.fp16.safetensors, or else
// model.safetensors.index.fp16.json with model.fp16-00001-of-00002.safetensors and so on. A family
// is a variant if it is another's name with a word such as ".fp16" after it.
//
// Faults are raised on the arena.
#pragma once

#include "support/base/arena.h"

#define SHARD_SUFFIX ".safetensors"
#define USUAL_FAMILY "model"
#define ADAPTER_FAMILY "adapter_model"

typedef enum weights_form { NOT_WEIGHTS, WEIGHTS_WHOLE, WEIGHTS_INDEX, WEIGHTS_SHARD } weights_form;

typedef struct folder_file {
    const char *name, *path;
    weights_form form;
    const char *family; // "" unless it is weights.
    long number, total; // Of a shard.
} folder_file;

typedef struct folder {
    const char *path;
    size_t count;
    folder_file *files; // By name, without the hidden ones. None if there is no such folder.
} folder;

folder folder_list(arena *memory, const char *path);
// What its name says of a file, which need not exist.
folder_file folder_file_at(arena *memory, const char *path);

// These give NULL if there is no such file.
const folder_file *folder_find(const folder *in, const char *name);
const folder_file *folder_find_form(const folder *in, const char *family, weights_form form);
// Where reading that family starts: at its whole file, its index or its first shard.
const folder_file *folder_entry(arena *memory, const folder *in, const char *family);
// Likewise, for the checkpoint that the folder stands for.
const folder_file *folder_main_entry(arena *memory, const folder *in);

// The sub-folders that belong to the model: those of a diffusers pipeline or a sentence
// transformer.
size_t folder_components(arena *memory, const folder *in, const char ***out_names);
bool folder_is_pipeline(const folder *in);

bool family_is_standard(const char *family); // One that some loader looks for, or its variant.
bool family_is_variant(const char *family);
bool family_is_variant_of(const char *family, const char *plain);
// diffusers takes an index before the whole file, and transformers after it.
bool family_prefers_index(const char *family);
const char *family_index_name(arena *memory, const char *family);
