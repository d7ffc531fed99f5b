// Writing a checkpoint in the image of another. Faults are raised on the arena.
#pragma once

#include "tools/files/checkpoint.h"

typedef struct new_checkpoint {
    arena *memory;
    output *files;
    const char *path;
    const checkpoint *like; // Gives the metadata and the shards. For a file, it may be NULL.
    stored_tensor *tensors; // In order of their `shard`.
    size_t count;
    bool is_model; // The tensors have the names of those of `like`, so its config fits them.
    bool converts; // Their dtype was asked for, so the config says it even if it is the old one.
    bool force;    // It may replace tensors that it lacks, and other files.
    void (*note)(const char *format, ...) PRINTF_LIKE(1); // A warning for the user.
} new_checkpoint;

// These write headers, and set where each tensor's data goes.
void checkpoint_create_file(const new_checkpoint *out);
// The folder's checkpoint, if it has one, is replaced.
void checkpoint_create_folder(const new_checkpoint *out);
