// Small jobs with files.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

// Through short writes and signals.
bool write_all(int file, const void *from, size_t size);

// Raises the soft limit, which is usually 1,024, to the hard one. It is for programs, since a
// library has no say in its host's limits.
void allow_many_open_files(void);

// Makes the folders that lead to `path`, for this user alone. Whatever uses the path finds any
// failure.
void make_private_parents(char *path);
// TMPDIR, or /tmp.
const char *temporary_folder(void);
// `name`, in the folder that holds the running program. False if that is unknown.
bool path_beside_program(const char *name, char out_path[PATH_MAX]);
