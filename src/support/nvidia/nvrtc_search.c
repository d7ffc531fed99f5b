#include "support/nvidia/nvrtc_search.h"

#include "support/base/numbers.h"
#include "support/nvidia/driver.h"
#include "support/nvidia/toolkit.h"

#include <fnmatch.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    OLDEST_MAJOR = 12,
    NEWEST_MAJOR = 13,
    VOLTA_MAJOR = 7,
    TURING_MINOR = 5,
    PATTERN_SIZE = 128
};

// auditwheel puts a hash in the names of the libraries that it copies into a wheel.
static bool is_nvrtc(const char *path) {
    const char *name = strrchr(path, '/');
    return name && (fnmatch("/libnvrtc.so.1[2-9]*", name, 0) == 0 ||
                    fnmatch("/libnvrtc-????????.so.1[2-9]*", name, 0) == 0);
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

// CUDA 13 no longer compiles for Volta. A driver that is not initialised reports no GPU.
static bool has_volta(void) {
    int count = 0;
    cuda_DeviceGetCount(&count);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        CUdevice gpu;
        int major, minor;
        if (cuda_DeviceGet(&gpu, ordinal) == CUDA_SUCCESS &&
            cuda_DeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu) ==
                CUDA_SUCCESS &&
            cuda_DeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu) ==
                CUDA_SUCCESS &&
            major == VOLTA_MAJOR && minor < TURING_MINOR)
            return true;
    }
    return false;
}

// The latest major version that serves the driver and all its GPUs.
static int best_major(void) {
    int version;
    if (cuda_DriverGetVersion(&version) != CUDA_SUCCESS) return NEWEST_MAJOR;
    return has_volta() ? OLDEST_MAJOR : (int)max_i64(version / 1000, OLDEST_MAJOR);
}

static int major_in_name(const char *path) {
    return (int)strtol(strstr(strrchr(path, '/'), ".so.") + strlen(".so."), NULL, 10);
}

// Later major versions than the best come last. They may yet serve some GPU.
void nvrtc_search(lazy_library *library) {
    const int best = best_major();
    char *loaded = NULL;
    dl_iterate_phdr(note_nvrtc, &loaded);
    if (loaded && major_in_name(loaded) <= best) library_try(library, loaded);
    for (int major = best; major >= OLDEST_MAJOR; major--) try_major(library, major);
    if (loaded) library_try(library, loaded);
    for (int major = best + 1; major <= NEWEST_MAJOR; major++) try_major(library, major);
    free(loaded);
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
