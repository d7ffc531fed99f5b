// The model.safetensors.index.json of a sharded checkpoint, which says where each tensor is.
#pragma once

#include "tools/files/json.h"

// Gives an object with a "weight_map" from tensor names to paths that stay inside the folder.
wick_status shard_index_read(const char *path, json_t **out_index);

// These give the shards' paths, sorted and each once. Only a lack of memory is raised.
size_t shard_index_list(arena *memory, const json_t *index, const char ***out_names);
wick_status shard_index_names(arena *memory, const char *path, const char ***out_names,
                              size_t *out_count);
