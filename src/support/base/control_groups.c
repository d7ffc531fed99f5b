#include "support/base/control_groups.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

int read_group_file(const char *folder, const char *name, long long *first, long long *second) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return 0;
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    const int count = fscanf(file, "%18lld %18lld", first, second);
    fclose(file);
    return count;
}

static size_t tightest_of_lineage(const char *mount, const char *hierarchy, char *group,
                                  size_t (*measure)(const char *folder)) {
    size_t tightest = SIZE_MAX;
    for (;;) {
        char folder[PATH_MAX];
        if (snprintf(folder, sizeof folder, "%s/%s%s", mount, hierarchy, group) < PATH_MAX) {
            const size_t limit = measure(folder);
            if (limit < tightest) tightest = limit;
        }
        char *last_slash = strrchr(group, '/');
        if (!last_slash) return tightest;
        *last_slash = '\0';
    }
}

static bool lists(char *controllers, const char *wanted) {
    while (controllers)
        if (strcmp(strsep(&controllers, ","), wanted) == 0) return true;
    return false;
}

size_t tightest_of_groups(const char *membership, const char *mount, const char *controller,
                          size_t (*measure)(const char *folder)) {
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
        if (!unified && !lists(controllers, controller)) continue;
        const size_t limit = tightest_of_lineage(mount, unified ? "" : controller, group, measure);
        if (limit < tightest) tightest = limit;
    }
    fclose(file);
    return tightest;
}
