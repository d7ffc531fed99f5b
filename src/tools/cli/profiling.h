// --profile and --activities, for any command.
#pragma once

#include "tools/cli/options.h"

#include <wick/profile.h>

typedef struct profiling {
    const char *path, *activities;
    unsigned kernels; // What `activities` means.
    wick_profile *profile;
} profiling;

// Rows of a command's table of options.
#define PROFILING_OPTIONS(own)                                                                     \
    {"profile", 0, "FILE", "Write a trace for Perfetto, and print a summary",                      \
     .word = &(own).path},                                                                         \
    {                                                                                              \
        "activities", 0, "LIST", "Whose kernels to time: cpu,cuda (default: what the device has)", \
            .word = &(own).activities                                                              \
    }

// These give an exit status. The first only checks the options, which the second does too.
int profiling_check(profiling *own, const char *command);
int profiling_start(profiling *own, const char *command);
// Takes the command's exit status, and writes the trace even if that is a failure.
int profiling_finish(profiling *own, int exit_status);
