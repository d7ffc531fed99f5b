// The processors that this process runs on.
#pragma once

#include <stddef.h>

enum { CACHE_LINE = 64 };

// How many it can keep busy: those in its affinity mask, or fewer if a container's CPU quota says
// so. At least 1.
size_t processors_available(void);

// The tightest CPU quota, rounded up, of the control groups in `membership` (a file in the format
// of /proc/self/cgroup) and of their ancestors under `mount`. SIZE_MAX if there is none.
size_t processors_in_quota(const char *membership, const char *mount);
