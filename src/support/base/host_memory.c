#include "support/base/host_memory.h"

#include "support/base/control_groups.h"
#include "support/base/numbers.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

// The number on the line that begins with `label`, or 0.
static int64_t read_labelled(const char *path, const char *label) {
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    const size_t length = strlen(label);
    int64_t value = 0;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, label, length) == 0) value = strtoll(line + length, NULL, 10);
    fclose(file);
    return value;
}

// A group's use counts the files that it has cached, which the kernel drops to make room.
static size_t room_in_group(const char *folder) {
    static const struct {
        const char *limit, *use, *cached;
    } versions[] = {{"memory.max", "memory.current", "inactive_file "},
                    {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file "}};
    char statistics[PATH_MAX];
    snprintf(statistics, sizeof statistics, "%s/memory.stat", folder);
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        long long limit, use = 0, unused;
        if (read_group_file(folder, versions[i].limit, &limit, &unused) < 1) continue;
        read_group_file(folder, versions[i].use, &use, &unused);
        return max_i64(limit - use + read_labelled(statistics, versions[i].cached), 0);
    }
    return SIZE_MAX;
}

size_t host_memory_available_in(const char *summary, const char *membership, const char *mount) {
    const size_t in_machine = read_labelled(summary, "MemAvailable:") * 1024;
    const size_t in_groups = tightest_of_groups(membership, mount, "memory", room_in_group);
    return in_machine < in_groups ? in_machine : in_groups;
}

size_t host_memory_available(void) {
    return host_memory_available_in("/proc/meminfo", OWN_GROUPS, GROUPS_MOUNT);
}
