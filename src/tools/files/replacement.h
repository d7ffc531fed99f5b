// What writing a checkpoint would cost of the weights that are there already.
//
// Unless it is forced, a checkpoint replaces only files whose tensors it all has, each with as many
// elements. That holds for a file that it overwrites, deletes, or hides from loaders.
#pragma once

#include "tools/files/checkpoint_create.h"

// Checks `out->path`, and the shards that it would hide.
void replacement_check_file(const new_checkpoint *out);
// Checks the files that `names` overwrite, and the checkpoint that `family` takes over from. The
// rest of that one is deleted at the commit. The last name is the index, if there is one.
void replacement_clear_folder(const new_checkpoint *out, const folder *old, const char *family,
                              const char *const *names, size_t name_count);
