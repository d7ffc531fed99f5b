// The config and tokenizer files that a loader needs beside the weights.
#pragma once

#include "tools/files/checkpoint_create.h"

// Gives the folder `old` those of `part`. Unless it is forced, files that are there already stay.
// `type` is that of most of the new weights, and the config is made to say so.
void companions_copy(const new_checkpoint *out, const checkpoint_part *part, const folder *old,
                     dtype type, bool type_changed);
