// The model.safetensors.index.json of a sharded checkpoint, which says where each tensor is.
#pragma once

#include "files/json.h"

#define SHARD_SUFFIX ".safetensors"
#define SHARD_INDEX_SUFFIX ".safetensors.index.json"
#define SHARD_INDEX_USUAL_NAME "model" SHARD_INDEX_SUFFIX

// Gives an object with a "weight_map" from tensor names to paths that stay inside the folder.
wick_status shard_index_read(const char *path, json_t **out_index);

// These give a sorted array of file names. A folder's hidden files are left out.
wick_status shard_index_list(const json_t *index, json_t **out_names);
wick_status folder_list(const char *folder, const char *suffix, json_t **out_names);
