// A regular file that is read and written by offset, so threads can share it.
#pragma once

#include "support/base/arena.h"

// A zeroed file is closed.
typedef struct file {
    char *path; // For messages.
    int descriptor;
    int64_t size;
} file;

wick_status file_open(file *in, const char *path);
void file_close(file *any);

// Both move all of the bytes, or fail.
wick_status file_read(const file *in, int64_t offset, void *to, size_t size);
wick_status file_write(const file *out, int64_t offset, const void *from, size_t size);

// Fails with "PATH: cannot VERB: " and the text of errno.
#define FAIL_ERRNO(path, verb) FAIL(WICK_IO, "%s: cannot %s: %m", path, verb)

bool path_is_folder(const char *path);
bool path_exists(const char *path); // Even as a link that leads nowhere.
bool path_is_same_file(const char *a, const char *b);
bool path_ends_with(const char *path, const char *suffix);
const char *path_last_part(const char *path);
// The caller frees the result, which is NULL if memory ran out.
char *path_join(const char *folder, const char *name);

// ---- Under arena_try ----

const char *path_inside(arena *memory, const char *folder, const char *name);
const char *path_parent(arena *memory, const char *path);

typedef struct file_contents {
    const char *data; // A NUL follows it.
    size_t size;
} file_contents;

// For settings and vocabularies, which fit in memory.
file_contents file_read_whole(arena *memory, const char *path);
