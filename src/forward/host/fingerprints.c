// All on the worker that a library's answers depend on, as one digest. A guest keeps the answers
// under it from one run to the next, so anything that is left out here could make them stale.
#include "forward/host/internal.h"
#include "support/base/numbers.h"
#include "support/nvidia/nvrtc.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

// Two builds of a library may claim the same version, and reading a gigabyte to tell them apart
// would take longer than the questions do.
static void describe_file(text *out, const char *path) {
    char real[PATH_MAX];
    struct stat status;
    if (!path || !realpath(path, real) || stat(real, &status) != 0 || !S_ISREG(status.st_mode))
        return;
    put_string(out, real);
    PUT_EACH(int64_t, out, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

static const char *file_with(const void *symbol) {
    Dl_info found;
    return symbol && dladdr(symbol, &found) ? found.dli_fname : NULL;
}

// `function` gives the parts of its version. This gives its file.
static const char *describe_library(text *out, library_id library, const char *function) {
    int (*const get_property)(int which, int *out) = symbol_of(library, function);
    for (int which = 0, part; get_property && which < 3; which++)
        put_u32(out, get_property(which, &part) == 0 ? part : -1);
    describe_file(out, file_with(get_property));
    return file_with(get_property);
}

// Its engines and heuristics are libraries of their own, and some engines compile with NVRTC.
static void describe_cudnn(text *out) {
    const char *path = describe_library(out, LIBRARY_CUDNN, "cudnnGetProperty");
    const char *name = path ? strrchr(path, '/') : NULL;
    char pattern[PATH_MAX];
    glob_t found = {0};
    if (name) {
        snprintf(pattern, sizeof pattern, "%.*s/libcudnn_*", (int)(name - path), path);
        glob(pattern, 0, NULL, &found);
    }
    for (size_t i = 0; i < found.gl_pathc; i++) describe_file(out, found.gl_pathv[i]);
    globfree(&found);
    if (nvrtc_load(&path) == WICK_OK) describe_file(out, path);
}

static void describe_gpus(const host *self, text *out) {
    int (*const get_uuid)(void *out, int device) = symbol_of(LIBRARY_CUDA, "cuDeviceGetUuid_v2");
    int version = 0;
    cuda_DriverGetVersion(&version);
    put_u32(out, version);
    describe_file(out, file_with(symbol_of(LIBRARY_CUDA, "cuInit")));
    for (int device = 0; device < self->gpu_count; device++) {
        char uuid[16] = "";
        if (get_uuid) get_uuid(uuid, device);
        put_bytes(out, uuid, sizeof uuid);
        put_attributes(out, device);
    }
}

static bool may_sway_answers(const char *variable) {
    static const char *const prefixes[] = {"CUBLAS", "CUDA_", "CUDNN_", "LD_", "NVIDIA_", "__NV"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(variable, prefixes[i], strlen(prefixes[i])) == 0) return true;
    return false;
}

// A sum, since the variables' order does not count. One may name a file, such as a table of
// heuristics.
static void describe_environment(text *out) {
    digest sum = {0};
    for (char **each = environ; *each; each++) {
        const char *value = strchr(*each, '=');
        if (!value || !may_sway_answers(*each)) continue;
        text own = {0};
        put_string(&own, *each);
        if (!memmem(*each, value - *each, "LOG", 3)) describe_file(&own, value + 1);
        const digest part = digest_of(own.data, own.length);
        sum = (digest){sum.low + part.low, sum.high + part.high};
        out->failed |= own.failed;
        text_release(&own);
    }
    put_digest(out, sum);
}

int host_fingerprint(host *self, request *asked) {
    const library_id library = get_below(&asked->in, LIBRARY_COUNT);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    if (!self->gpu_count) return NOT_INITIALIZED;
    text all = {0};
    put_string(&all, WICK_VERSION);
    describe_gpus(self, &all);
    describe_environment(&all);
    if (library == LIBRARY_CUBLASLT || library == LIBRARY_CUDNN)
        describe_library(&all, LIBRARY_CUBLASLT, "cublasLtGetProperty");
    if (library == LIBRARY_CUDNN) describe_cudnn(&all);
    put_digest(&asked->answer, digest_of(all.data, all.length));
    const int status = all.failed ? OUT_OF_MEMORY : 0;
    text_release(&all);
    return status;
}
