// How much more of this machine's memory the process may fill. Linux grants more than it has and
// later kills a process, so an allocation that succeeds proves nothing.
#pragma once

#include <stddef.h>

// Without swapping, and within the limits of a container or of systemd.
size_t host_memory_available(void);

// Likewise, from a file in the format of /proc/meminfo, and groups as control_groups.h takes them.
size_t host_memory_available_in(const char *summary, const char *membership, const char *mount);
