#include "support/base/processors.h"

#include "support/base/control_groups.h"

#include <sched.h>
#include <stdint.h>

// No quota reads as "max" in version 2 of control groups, and as -1 in version 1.
static size_t quota_of_group(const char *folder) {
    long long quota = 0, period = 0, unused;
    if (read_group_file(folder, "cpu.max", &quota, &period) != 2 &&
        read_group_file(folder, "cpu.cfs_quota_us", &quota, &unused) == 1)
        read_group_file(folder, "cpu.cfs_period_us", &period, &unused);
    return quota > 0 && period > 0 ? (size_t)((quota - 1) / period + 1) : SIZE_MAX;
}

size_t processors_in_quota(const char *membership, const char *mount) {
    return tightest_of_groups(membership, mount, "cpu", quota_of_group);
}

size_t processors_available(void) {
    // The kernel refuses a mask smaller than its own, which can have up to 8,192 processors.
    cpu_set_t mask[8192 / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof mask, mask) != 0) return 1;
    const size_t allowed = CPU_COUNT_S(sizeof mask, mask);
    const size_t quota = processors_in_quota(OWN_GROUPS, GROUPS_MOUNT);
    return allowed < quota ? allowed : quota;
}
