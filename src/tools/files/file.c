#include "tools/files/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static wick_status adopt(file *in, const char *path, int descriptor) {
    struct stat facts;
    if (fstat(descriptor, &facts) != 0) return FAIL_ERRNO(path, "open");
    if (!S_ISREG(facts.st_mode)) return FAIL(WICK_IO, "%s: not a regular file", path);
    *in = (file){.path = strdup(path), .descriptor = descriptor, .size = facts.st_size};
    return in->path ? WICK_OK : FAIL_NO_MEMORY();
}

wick_status file_open(file *in, const char *path) {
    *in = (file){0};
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return FAIL_ERRNO(path, "open");
    const wick_status status = adopt(in, path, descriptor);
    if (status != WICK_OK) close(descriptor);
    return status;
}

void file_close(file *any) {
    if (any->path && any->descriptor >= 0) close(any->descriptor);
    free(any->path);
    *any = (file){0};
}

wick_status file_read(const file *in, int64_t offset, void *to, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t count = pread(in->descriptor, (char *)to + done, size - done, offset + done);
        if (count < 0 && errno != EINTR) return FAIL_ERRNO(in->path, "read");
        if (count == 0)
            return FAIL(WICK_MALFORMED, "%s: truncated: the file ends before byte %" PRId64,
                        in->path, offset + (int64_t)size);
        if (count > 0) done += count;
    }
    return WICK_OK;
}

wick_status file_write(const file *out, int64_t offset, const void *from, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t count =
            pwrite(out->descriptor, (const char *)from + done, size - done, offset + done);
        if (count < 0 && errno != EINTR) return FAIL_ERRNO(out->path, "write");
        if (count > 0) done += count;
    }
    return WICK_OK;
}

bool path_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool path_exists(const char *path) {
    struct stat facts;
    return lstat(path, &facts) == 0;
}

bool path_is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool path_ends_with(const char *path, const char *suffix) {
    const size_t length = strlen(path), wanted = strlen(suffix);
    return length >= wanted && strcasecmp(path + length - wanted, suffix) == 0;
}

const char *path_last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_join(const char *folder, const char *name) {
    char *path;
    const char *slash = path_ends_with(folder, "/") ? "" : "/";
    return asprintf(&path, "%s%s%s", folder, slash, name) < 0 ? NULL : path;
}

const char *path_inside(arena *memory, const char *folder, const char *name) {
    return arena_print(memory, "%s%s%s", folder, path_ends_with(folder, "/") ? "" : "/", name);
}

const char *path_parent(arena *memory, const char *path) {
    return dirname(arena_print(memory, "%s", path));
}

file_contents file_read_whole(arena *memory, const char *path) {
    enum { MOST_BYTES = 1 << 30 };
    struct stat facts;
    const int64_t size = stat(path, &facts) == 0 ? facts.st_size : 0;
    if (size > MOST_BYTES) arena_raise(memory, WICK_LIMIT, "%s: the file is over 1 GB", path);
    char *data = arena_alloc(memory, size + 1, 1);
    file in;
    wick_status status = file_open(&in, path);
    if (status == WICK_OK) status = file_read(&in, 0, data, size);
    file_close(&in);
    arena_check(memory, status);
    return (file_contents){data, size};
}
