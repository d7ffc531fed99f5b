#include "nvidia/nvrtc_search.h"

#include "base/numbers.h"
#include "nvidia/driver.h"

#include <fnmatch.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13, MAX_PACKAGE_FOLDERS = 8, PATTERN_SIZE = 128 };

// What the libraries that the process has loaded say. The strings are malloc'd.
typedef struct clues {
    char *nvrtc;
    char *package_folders[MAX_PACKAGE_FOLDERS];
    size_t package_folder_count;
} clues;

// auditwheel puts a hash in the names of the libraries that it copies into a wheel.
static bool is_nvrtc(const char *path) {
    return fnmatch("*/libnvrtc.so.1[2-9]*", path, 0) == 0 ||
           fnmatch("*/libnvrtc-????????.so.1[2-9]*", path, 0) == 0;
}

static void note_package_folder(clues *found, const char *path, const char *folder_name) {
    const char *start = strstr(path, folder_name);
    if (!start || found->package_folder_count == MAX_PACKAGE_FOLDERS) return;
    char *folder = strndup(path, start - path + strlen(folder_name) - 1);
    bool is_new = folder != NULL;
    for (size_t index = 0; is_new && index < found->package_folder_count; index++)
        is_new = strcmp(found->package_folders[index], folder) != 0;
    if (is_new)
        found->package_folders[found->package_folder_count++] = folder;
    else
        free(folder);
}

// The loader is locked during this call, so it only takes notes.
static int note_loaded_library(struct dl_phdr_info *loaded, size_t size, void *context) {
    (void)size;
    clues *found = context;
    const char *path = loaded->dlpi_name;
    // "builtins" has as many letters as a hash has digits.
    if (!found->nvrtc && is_nvrtc(path) && !strstr(path, "/libnvrtc-builtins"))
        found->nvrtc = strdup(path);
    note_package_folder(found, path, "/site-packages/");
    note_package_folder(found, path, "/dist-packages/");
    return 0;
}

static void try_file(lazy_library *library, const char *folder, const char *below, int major) {
    char pattern[PATTERN_SIZE];
    snprintf(pattern, sizeof pattern, "%s/libnvrtc.so.%d", below, major);
    library_try_under(library, folder, pattern);
}

// Wheels have it in nvidia/cuda_nvrtc/lib for CUDA 12, and in nvidia/cu13/lib for CUDA 13.
static void try_major(lazy_library *library, const clues *found, int major) {
    for (size_t index = 0; index < found->package_folder_count; index++)
        try_file(library, found->package_folders[index], "nvidia/cu*/lib", major);
    const char *const in_environment = "lib/python*/site-packages/nvidia/cu*/lib";
    try_file(library, secure_getenv("VIRTUAL_ENV"), in_environment, major);
    try_file(library, secure_getenv("CONDA_PREFIX"), "lib", major);
    try_file(library, secure_getenv("CONDA_PREFIX"), in_environment, major);
    try_file(library, secure_getenv("CUDA_HOME"), "lib*", major);
    try_file(library, secure_getenv("CUDA_PATH"), "lib*", major);

    char name[PATTERN_SIZE];
    snprintf(name, sizeof name, "libnvrtc.so.%d", major);
    library_try(library, name);
    try_file(library, "/usr/local", "cuda*/lib*", major);
}

void nvrtc_search(lazy_library *library) {
    clues found = {0};
    dl_iterate_phdr(note_loaded_library, &found);
    if (found.nvrtc) library_try(library, found.nvrtc);

    // A driver may refuse what a later major version compiles, so those come last.
    int version = 0;
    if (cuda_DriverGetVersion(&version) != CUDA_SUCCESS) version = 1000 * NEWEST_MAJOR;
    const int best = (int)max_i64(version / 1000, OLDEST_MAJOR);
    for (int major = best; major >= OLDEST_MAJOR; major--) try_major(library, &found, major);
    for (int major = best + 1; major <= NEWEST_MAJOR; major++) try_major(library, &found, major);

    free(found.nvrtc);
    for (size_t index = 0; index < found.package_folder_count; index++)
        free(found.package_folders[index]);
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
