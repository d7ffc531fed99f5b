#include "net/wire/process_identity.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// Of /proc/PID/stat, counted from the end of the process's name, which may hold spaces.
enum { START_TIME_FIELD = 20 };

static bool read_start(const char *path, char *out, size_t size) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    const ssize_t length = read(file, out, size - 1);
    close(file);
    out[length > 0 ? length : 0] = '\0';
    return length > 0;
}

process_identity identity_of_process(pid_t id) {
    process_identity made = {""};
    char path[32], boot[37], status[1024];
    snprintf(path, sizeof path, "/proc/%d/stat", (int)id);
    if (!read_start("/proc/sys/kernel/random/boot_id", boot, sizeof boot) ||
        !read_start(path, status, sizeof status))
        return made;
    const char *field = strrchr(status, ')');
    for (int i = 0; field && i < START_TIME_FIELD; i++) field = strchr(field + 1, ' ');
    if (field)
        snprintf(made.text, sizeof made.text, "%s%.*s", boot, (int)strcspn(field + 1, " ") + 1,
                 field);
    return made;
}

// The descriptor is opened first, so that the number cannot pass to another process in between.
int process_watch(pid_t id, const char *identity) {
    const int watch = *identity ? (int)syscall(SYS_pidfd_open, id, 0) : -1;
    if (watch < 0 || strcmp(identity_of_process(id).text, identity) == 0) return watch;
    close(watch);
    return -1;
}
