#include "nvidia/nvrtc_search.h"

#include "base/numbers.h"
#include "nvidia/driver.h"
#include "nvidia/toolkit.h"

#include <fnmatch.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13, PATTERN_SIZE = 128 };

// auditwheel puts a hash in the names of the libraries that it copies into a wheel.
static bool is_nvrtc(const char *path) {
    return fnmatch("*/libnvrtc.so.1[2-9]*", path, 0) == 0 ||
           fnmatch("*/libnvrtc-????????.so.1[2-9]*", path, 0) == 0;
}

// The loader is locked during this call, so it only copies the path.
static int note_nvrtc(struct dl_phdr_info *loaded, size_t size, void *out_path) {
    (void)size;
    const char *path = loaded->dlpi_name;
    // "builtins" has as many letters as a hash has digits.
    if (!is_nvrtc(path) || strstr(path, "/libnvrtc-builtins")) return 0;
    *(char **)out_path = strdup(path);
    return 1;
}

static void try_major(lazy_library *library, int major) {
    char file[PATTERN_SIZE];
    snprintf(file, sizeof file, "libnvrtc.so.%d", major);
    toolkit_search(library, file);
}

void nvrtc_search(lazy_library *library) {
    char *loaded = NULL;
    dl_iterate_phdr(note_nvrtc, &loaded);
    if (loaded) library_try(library, loaded);
    free(loaded);

    // A driver may refuse what a later major version compiles, so those come last.
    int version = 0;
    if (cuda_DriverGetVersion(&version) != CUDA_SUCCESS) version = 1000 * NEWEST_MAJOR;
    const int best = (int)max_i64(version / 1000, OLDEST_MAJOR);
    for (int major = best; major >= OLDEST_MAJOR; major--) try_major(library, major);
    for (int major = best + 1; major <= NEWEST_MAJOR; major++) try_major(library, major);
}

void nvrtc_load_builtins(const char *nvrtc_path) {
    const char *name = strrchr(nvrtc_path, '/');
    if (!name) return;
    // One folder can hold several major versions.
    const char *version = strstr(name, ".so.");
    char pattern[PATTERN_SIZE];
    snprintf(pattern, sizeof pattern, "libnvrtc-builtins.so.%.2s*", version ? version + 4 : "");
    char *folder = strndup(nvrtc_path, name - nvrtc_path);
    lazy_library builtins = {0};
    library_try_under(&builtins, folder, pattern);
    text_release(&builtins.tried);
    free(folder);
}
