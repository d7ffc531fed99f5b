// The limits that Linux's control groups put on this process.
#pragma once

#include <stddef.h>

#define OWN_GROUPS "/proc/self/cgroup"
#define GROUPS_MOUNT "/sys/fs/cgroup"

// The least that `measure` gives for the folder of any group in `membership` (a file in the format
// of OWN_GROUPS) or of its ancestors under `mount`. SIZE_MAX stands for no limit.
size_t tightest_of_groups(const char *membership, const char *mount, const char *controller,
                          size_t (*measure)(const char *folder));

// Gives how many of the two numbers the file begins with.
int read_group_file(const char *folder, const char *name, long long *first, long long *second);
