#include "tools/cli/profiling.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool parse_activities(const char *list, unsigned *out) {
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen("cpu") && strncasecmp(list, "cpu", length) == 0)
            *out |= WICK_PROFILE_CPU;
        else if (length == strlen("cuda") && strncasecmp(list, "cuda", length) == 0)
            *out |= WICK_PROFILE_CUDA;
        else
            return false;
    }
    return *out != WICK_PROFILE_ANY;
}

// The trace is written at the end, and a mistyped path should show before the work.
static wick_status check_writable(const char *path) {
    struct stat existing;
    const bool exists = stat(path, &existing) == 0;
    if (exists && S_ISDIR(existing.st_mode))
        errno = EISDIR;
    else if (access(exists ? path : dirname(strdupa(path)), W_OK) == 0)
        return WICK_OK;
    return FAIL(WICK_IO, "cannot write %s: %m", path);
}

int profiling_check(profiling *own, const char *command) {
    if (own->activities && !parse_activities(own->activities, &own->kernels))
        return report_usage(command, "--activities takes cpu, cuda or cpu,cuda, not '%s'",
                            own->activities);
    if (own->activities && !own->path)
        return report_usage(command, "--activities needs --profile FILE");
    return own->path ? report_status(check_writable(own->path)) : EXIT_SUCCESS;
}

int profiling_start(profiling *own, const char *command) {
    const int status = profiling_check(own, command);
    if (status != EXIT_SUCCESS || !own->path) return status;
    return report_status(wick_profile_start(own->kernels, &own->profile));
}

int profiling_finish(profiling *own, int exit_status) {
    if (!own->profile) return exit_status;
    wick_status status = wick_profile_stop(own->profile);
    fflush(stdout);
    fputs(wick_profile_summary(own->profile), stderr);
    const char *warning;
    for (size_t i = 0; (warning = wick_profile_warning(own->profile, i)); i++)
        report("warning: %s", warning);
    if (status == WICK_OK) status = wick_profile_write(own->profile, own->path);
    const int written = report_status(status);
    wick_profile_destroy(own->profile);
    return exit_status == EXIT_SUCCESS ? written : exit_status;
}
