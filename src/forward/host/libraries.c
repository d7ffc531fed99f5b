// Finding NVIDIA's libraries and their functions, what they read, and their words for an error.
#include "forward/host/internal.h"
#include "support/nvidia/nvrtc.h"
#include "support/nvidia/toolkit.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void search_beside_driver(lazy_library *library, const char *file) {
    const char *driver = "";
    cuda_load(&driver);
    char *folder = strrchr(driver, '/') ? strndup(driver, strrchr(driver, '/') - driver) : NULL;
    library_try_under(library, folder, file);
    library_try(library, file);
    free(folder);
}

static void *open_library(library_id id) {
    static lazy_library opened[LIBRARY_COUNT];
    static bool was_tried[LIBRARY_COUNT];
    if (was_tried[id]) return opened[id].handle;
    was_tried[id] = true;
    // cuDNN opens these by their bare names, which works only if they are loaded already.
    if (id == LIBRARY_CUDNN) {
        open_library(LIBRARY_CUBLASLT);
        nvrtc_load(NULL);
    }
    if (id == LIBRARY_NVML)
        search_beside_driver(&opened[id], libraries[id].file);
    else
        toolkit_search(&opened[id], libraries[id].file);
    if (!opened[id].handle && id != LIBRARY_NVML)
        fprintf(
            stderr,
            "wick: the worker cannot load %s; WICK_CUDA_LIBRARIES chooses its folders. Tried:%s\n",
            libraries[id].file, opened[id].tried.data ? opened[id].tried.data : "");
    return opened[id].handle;
}

void *symbol_of(library_id id, const char *name) {
    if (id == LIBRARY_CUDA) return cuda_symbol(name);
    return open_library(id) ? dlsym(open_library(id), name) : NULL;
}

bool start_nvml(void) {
    static bool has_started;
    int (*const start)(void) = has_started ? NULL : symbol_of(LIBRARY_NVML, "nvmlInit_v2");
    if (start) has_started = start() == 0;
    return has_started;
}

void *find_function(library_id id, const char *name) {
    if (id == LIBRARY_NVML) start_nvml();
    void *found = symbol_of(id, name);
    if (!found && (id == LIBRARY_CUDA || open_library(id)))
        fprintf(stderr, "wick: the worker's %s has no %s\n", libraries[id].file, name);
    return found;
}

// The driver's threads may be reading the environment, so it changes only if it must.
static int change_variable(const char *name, const char *value) {
    const char *before = getenv(name);
    if (before && value ? strcmp(before, value) == 0 : before == value) return 0;
    return (value ? setenv(name, value, true) : unsetenv(name)) == 0 ? 0 : OUT_OF_MEMORY;
}

int host_environment(host *self, request *asked) {
    static struct {
        bool is_saved;
        const char *value; // The C library never frees one.
    } own[SHARED_VARIABLE_COUNT];
    const int which = get_below(&asked->in, SHARED_VARIABLE_COUNT);
    const bool is_set = get_u8(&asked->in);
    const char *name = shared_variables[which], *value = get_string(&asked->in);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    // In another order, the worker's own list would name GPUs that it does not lend.
    if (self->own_gpus && strcmp(name, "CUDA_DEVICE_ORDER") == 0) return 0;
    if (!own[which].is_saved) own[which].value = getenv(name);
    own[which].is_saved = true;
    return change_variable(name, is_set ? value : own[which].value);
}

int host_text(host *self, request *asked) {
    (void)self;
    static const struct {
        library_id library;
        const char *name;
    } sources[TEXT_KINDS] = {[TEXT_RUNTIME] = {LIBRARY_CUDART, "cudaGetErrorString"},
                             [TEXT_RUNTIME_NAME] = {LIBRARY_CUDART, "cudaGetErrorName"},
                             [TEXT_NVML] = {LIBRARY_NVML, "nvmlErrorString"},
                             [TEXT_CUBLAS] = {LIBRARY_CUBLASLT, "cublasLtGetStatusString"},
                             [TEXT_CUBLAS_NAME] = {LIBRARY_CUBLASLT, "cublasLtGetStatusName"},
                             [TEXT_CUDNN] = {LIBRARY_CUDNN, "cudnnGetErrorString"},
                             [TEXT_CUSPARSE] = {LIBRARY_CUSPARSE, "cusparseGetErrorString"},
                             [TEXT_CUSPARSE_NAME] = {LIBRARY_CUSPARSE, "cusparseGetErrorName"},
                             [TEXT_NCCL] = {LIBRARY_NCCL, "ncclGetErrorString"}};
    const text_kind kind = get_below(&asked->in, TEXT_KINDS);
    const int code = (int)get_u32(&asked->in);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    const char *words = NULL;
    const char *(*spell)(int) =
        sources[kind].name ? symbol_of(sources[kind].library, sources[kind].name) : NULL;
    if (spell) words = spell(code);
    if (!sources[kind].name)
        (kind == TEXT_DRIVER ? cuda_GetErrorString : cuda_GetErrorName)(code, &words);
    if (words) put_string(&asked->answer, words);
    return words ? 0 : INVALID_VALUE;
}
