#include "support/base/io.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

bool write_all(int file, const void *from, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t moved = write(file, (const char *)from + done, size - done);
        if (moved > 0)
            done += moved;
        else if (moved == 0 || errno != EINTR)
            return false;
    }
    return true;
}

void allow_many_open_files(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

void make_private_parents(char *path) {
    for (char *slash = path; *path && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

const char *temporary_folder(void) {
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen == '/' ? chosen : "/tmp";
}

bool path_beside_program(const char *name, char out_path[PATH_MAX]) {
    const ssize_t length = readlink("/proc/self/exe", out_path, PATH_MAX);
    char *slash = length > 0 && length < PATH_MAX ? memrchr(out_path, '/', length) : NULL;
    if (!slash || slash + 1 + strlen(name) >= out_path + PATH_MAX) {
        *out_path = '\0';
        return false;
    }
    memcpy(slash + 1, name, strlen(name) + 1);
    return true;
}
