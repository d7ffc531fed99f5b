// A set of named tensors, in one safetensors file or in several shards.
#pragma once

#include "files/safetensors.h"

typedef struct checkpoint {
    json_t *shard_names; // Relative to the folder. NULL for a lone file.
    json_t *index;       // NULL if there is none.
    char *index_name;
    size_t shard_count, count;
    safetensors *shards;
    const stored_tensor **tensors; // In the order of their data, shard by shard.
    const stored_tensor **by_name;
} checkpoint;

// `path` is a safetensors file, an index, or a folder of shards with or without an index. Every
// header is checked, and no data is read.
wick_status checkpoint_open(const char *path, checkpoint **out_checkpoint);
void checkpoint_close(checkpoint *in);
const stored_tensor *checkpoint_find(const checkpoint *in, const char *name); // Or NULL.

// These write headers, and set where each tensor's data goes. The metadata is that of `like`.
// For a file, `like` may be NULL.
wick_status checkpoint_create_file(output *files, const char *path, const checkpoint *like,
                                   stored_tensor *tensors, size_t count);
// The shards are named as those of `like`, and the tensors come in order of their `shard`. In a
// folder that exists, only the shards that its old index names are deleted.
wick_status checkpoint_create_folder(output *files, const char *path, const checkpoint *like,
                                     stored_tensor *tensors, size_t count);
