// A set of named tensors, in one safetensors file or in a folder.
#pragma once

#include "tools/files/folder.h"
#include "tools/files/safetensors.h"

// The folder itself, or one of its components.
typedef struct checkpoint_part {
    const char *prefix; // Of its tensors' names, and its path in the folder: "" or "unet/".
    folder listing;     // Of its folder. It is empty for a file that is no model's own.
    folder_file entry;  // Where reading started. NOT_WEIGHTS for files that no loader looks for.
    json_t *index;      // NULL if there is none.
    size_t first_shard, shard_count;
} checkpoint_part;

typedef struct checkpoint_shard {
    const char *name; // Within its part. NULL for a file that is no model's own.
    safetensors contents;
} checkpoint_shard;

typedef struct checkpoint {
    arena memory;
    const char *path;
    size_t part_count, shard_count, count, unread_count;
    checkpoint_part *parts;
    checkpoint_shard **shards;
    const stored_tensor **tensors; // In the order of their data, shard by shard.
    const stored_tensor **by_name;
    const char **unread; // The paths of other weights in the folder, apart from variants.
} checkpoint;

// `path` is a safetensors file, an index, or a folder. Every header is checked, and no data is
// read.
wick_status checkpoint_open(const char *path, checkpoint **out_checkpoint);
void checkpoint_close(checkpoint *in);
const stored_tensor *checkpoint_find(const checkpoint *in, const char *name); // Or NULL.
