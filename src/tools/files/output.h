// Files that appear whole or not at all: they are written under temporary names, and all renamed
// at the end. So an output may replace a file that is still being read.
#pragma once

#include "tools/files/file.h"

typedef struct output output;

wick_status output_create(output **out_files);
// Removes whatever has not been committed.
void output_destroy(output *files);

// Makes the folder at the commit, unless it exists. Call this before adding the files inside it.
wick_status output_add_folder(output *files, const char *path);
// Reserves `size` bytes, so that a full disk shows before any work is done. The file can be read
// too, and lasts as long as `files`.
wick_status output_add_file(output *files, const char *path, int64_t size, const file **out_file);
wick_status output_add_bytes(output *files, const char *path, const void *data, size_t size);
wick_status output_add_inside(output *files, const char *folder, const char *name, const void *data,
                              size_t size);
// Deletes the file after the renames.
wick_status output_add_removal(output *files, const char *path);

// Renames the files in the order that they were added.
wick_status output_commit(output *files);

// For programs, not libraries: signals that end the process then remove temporary files first, and
// wait for a commit that has begun.
void output_guard_against_signals(void);

// A file with no name, on the file system of `folder`, with `size` bytes reserved.
wick_status output_open_scratch(file *scratch, const char *folder, int64_t size);
