#include "support/nvidia/toolkit.h"

#include "support/base/io.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PACKAGE_FOLDERS = 8, PATTERN_SIZE = 128 };

// Those that the process has loaded a library from. The strings are malloc'd.
typedef struct package_folders {
    char *paths[MAX_PACKAGE_FOLDERS];
    size_t count;
} package_folders;

static void note_folder(package_folders *found, const char *path, const char *folder_name) {
    const char *start = strstr(path, folder_name);
    if (!start || found->count == MAX_PACKAGE_FOLDERS) return;
    char *folder = strndup(path, start - path + strlen(folder_name) - 1);
    bool is_new = folder != NULL;
    for (size_t index = 0; is_new && index < found->count; index++)
        is_new = strcmp(found->paths[index], folder) != 0;
    if (is_new)
        found->paths[found->count++] = folder;
    else
        free(folder);
}

// The loader is locked during this call, so it only takes notes.
static int note_folders(struct dl_phdr_info *loaded, size_t size, void *context) {
    (void)size;
    note_folder(context, loaded->dlpi_name, "/site-packages/");
    note_folder(context, loaded->dlpi_name, "/dist-packages/");
    return 0;
}

static void try_file(lazy_library *library, const char *folder, const char *below,
                     const char *file) {
    char pattern[PATTERN_SIZE];
    snprintf(pattern, sizeof pattern, "%s/%s", below, file);
    library_try_under(library, folder, pattern);
}

// Wheels have nvidia/cu13/lib and nvidia/nccl/lib, and for CUDA 12 nvidia/cuda_nvrtc/lib.
static void try_environment(lazy_library *library, const char *prefix, const char *file) {
    try_file(library, prefix, "lib/python*/*-packages/nvidia/*/lib", file);
}

static void try_list(lazy_library *library, const char *folders, const char *file) {
    for (size_t length; *folders; folders += length + (folders[length] == ':')) {
        length = strcspn(folders, ":");
        char *folder = strndup(folders, length);
        library_try_under(library, folder, file);
        free(folder);
    }
}

void toolkit_search(lazy_library *library, const char *file) {
    const char *chosen = secure_getenv("WICK_CUDA_LIBRARIES");
    if (chosen && *chosen) return try_list(library, chosen, file);

    package_folders found = {0};
    dl_iterate_phdr(note_folders, &found);
    for (size_t index = 0; index < found.count; index++) {
        try_file(library, found.paths[index], "nvidia/*/lib", file);
        free(found.paths[index]);
    }
    try_environment(library, secure_getenv("VIRTUAL_ENV"), file);
    try_file(library, secure_getenv("CONDA_PREFIX"), "lib", file);
    try_environment(library, secure_getenv("CONDA_PREFIX"), file);
    char prefix[PATH_MAX]; // Of a program that pip has installed.
    if (path_beside_program("..", prefix)) try_environment(library, prefix, file);
    try_file(library, secure_getenv("CUDA_HOME"), "lib*", file);
    try_file(library, secure_getenv("CUDA_PATH"), "lib*", file);
    library_try(library, file);
    try_file(library, "/usr/local", "cuda*/lib*", file);
}
