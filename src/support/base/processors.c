#include "support/base/processors.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Gives how many of the two numbers the file begins with.
static int read_numbers(const char *folder, const char *name, long long *first, long long *second) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return 0;
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    const int count = fscanf(file, "%18lld %18lld", first, second);
    fclose(file);
    return count;
}

// No quota reads as "max" in version 2 of control groups, and as -1 in version 1.
static size_t quota_of_group(const char *folder) {
    long long quota = 0, period = 0, unused;
    if (read_numbers(folder, "cpu.max", &quota, &period) != 2 &&
        read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused) == 1)
        read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
    return quota > 0 && period > 0 ? (size_t)((quota - 1) / period + 1) : SIZE_MAX;
}

static size_t quota_of_lineage(const char *mount, const char *hierarchy, char *group) {
    size_t tightest = SIZE_MAX;
    for (;;) {
        char folder[PATH_MAX];
        if (snprintf(folder, sizeof folder, "%s/%s%s", mount, hierarchy, group) < PATH_MAX) {
            const size_t quota = quota_of_group(folder);
            if (quota < tightest) tightest = quota;
        }
        char *last_slash = strrchr(group, '/');
        if (!last_slash) return tightest;
        *last_slash = '\0';
    }
}

static bool lists_cpu(char *controllers) {
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0) return true;
    return false;
}

size_t processors_in_quota(const char *membership, const char *mount) {
    size_t tightest = SIZE_MAX;
    FILE *file = fopen(membership, "re");
    if (!file) return tightest;
    // Each line is "number:controllers:group". Version 2 names no controllers.
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (!group) continue;
        const bool unified = *controllers == '\0';
        if (!unified && !lists_cpu(controllers)) continue;
        const size_t quota = quota_of_lineage(mount, unified ? "" : "cpu", group);
        if (quota < tightest) tightest = quota;
    }
    fclose(file);
    return tightest;
}

size_t processors_available(void) {
    // The kernel refuses a mask smaller than its own, which can have up to 8,192 processors.
    cpu_set_t mask[8192 / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof mask, mask) != 0) return 1;
    const size_t allowed = CPU_COUNT_S(sizeof mask, mask);
    const size_t quota = processors_in_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    return allowed < quota ? allowed : quota;
}
