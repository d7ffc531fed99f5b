// Turning generated C into code in this process, through the system's compiler and the kernel
// cache.
#pragma once

#include "runtime/cpu/janitor.h"
#include "support/base/arena.h"
#include "support/cache/cache.h"

#include <limits.h>

typedef struct compiler {
    char path[PATH_MAX]; // Empty if there is none.
    char identity[64];   // Changes when the compiler does.
} compiler;

// WICK_CC, or the first of cc, gcc and clang on the PATH. It runs nothing.
void compiler_find(compiler *out);

cache_key compiler_key(const compiler *cc, const char *flags, const char *source);

// These give a handle for dlsym and dlclose. With `cached_only`, a miss gives WICK_UNAVAILABLE.
wick_status compiler_load(const compiler *cc, const char *flags, const char *source,
                          bool cached_only, void **out_library);
wick_status compiler_load_image(const char *image, size_t size, void **out_library);

// All that a run of the compiler needs, so that it can be on another thread.
typedef struct compilation {
    arena memory; // For the environment, and any other copies.
    const compiler *cc;
    const char *flags, *source;
    char **environment; // Its first entry sets TMPDIR to a template for mkdtemp.
    lifeline lifeline;  // Cutting it stops the run.
} compilation;

// Takes a compilation, under arena_try on its memory.
void compilation_capture_environment(void *context);
// Once for each compilation, whose lifeline is open.
wick_status compiler_run(const compilation *work, text *out_image);
