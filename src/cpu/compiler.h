// Turning generated C into code in this process, through the system's compiler and the kernel
// cache.
#pragma once

#include "base/status.h"

#include <limits.h>

typedef struct compiler {
    char path[PATH_MAX]; // Empty if there is none.
    char identity[64];   // Changes when the compiler does.
} compiler;

// WICK_CC, or the first of cc, gcc and clang on the PATH. It runs nothing.
void compiler_find(compiler *out);

// Gives a handle for dlsym and dlclose. With `cached_only`, a miss gives WICK_UNAVAILABLE.
wick_status compiler_load(const compiler *cc, const char *flags, const char *source,
                          bool cached_only, void **out_library);
