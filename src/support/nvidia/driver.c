#include "support/nvidia/driver.h"

#include "support/nvidia/library.h"

static void search(lazy_library *library) {
    // The loader prefers a copy that the process has. Only toolkits have the unversioned name.
    library_try(library, "libcuda.so.1");
    // Where Kubernetes nodes, WSL and NixOS put the driver without always telling the loader.
    library_try_under(library, "/usr/local/nvidia/lib64", "libcuda.so.1");
    library_try_under(library, "/usr/lib/wsl/lib", "libcuda.so.1");
    library_try_under(library, "/run/opengl-driver/lib", "libcuda.so.1");
}

static lazy_library driver = {.title = "the CUDA driver",
                              .variable = "WICK_LIBCUDA",
                              .search = search,
                              .once = PTHREAD_ONCE_INIT};

#define TYPE(name, definition)
#define ENUMERATION(name, constants)
#define FUNCTION(name, suffix, parameters, arguments)                                              \
    DEFINE_LAZY_FUNCTION(&driver, CUresult, cuda_##name, "cu" #name #suffix, parameters, arguments)
#include "support/nvidia/driver.def"

wick_status cuda_load(const char **out_path) {
    return library_load(&driver, out_path);
}

int cuda_gpu_count(void) {
    int count;
    return cuda_Init(0) == CUDA_SUCCESS && cuda_DeviceGetCount(&count) == CUDA_SUCCESS ? count : 0;
}

void *cuda_symbol(const char *name) {
    return library_symbol(&driver, name);
}

static wick_status status_of(CUresult result) {
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: return WICK_NO_MEMORY;
    case CUDA_ERROR_STUB_LIBRARY:
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_INVALID_DEVICE:
    case CUDA_ERROR_SYSTEM_NOT_READY:
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: return WICK_UNAVAILABLE;
    default: return WICK_DEVICE_FAULT;
    }
}

wick_status cuda_check(CUresult result, const char *what) {
    if (result == CUDA_SUCCESS) return WICK_OK;
    if ((int)result == LIBRARY_CALL_MISSING) TRY_IN(library_explain_missing(&driver), "%s", what);
    // A toolkit's stub of the driver fails even these calls.
    if (result == CUDA_ERROR_STUB_LIBRARY)
        return FAIL(status_of(result), "%s: %s is a stub for linking, and not a driver", what,
                    driver.path);
    const char *name = NULL, *meaning = NULL;
    cuda_GetErrorName(result, &name);
    cuda_GetErrorString(result, &meaning);
    if (!name || !meaning) return FAIL(status_of(result), "%s: CUDA error %d", what, (int)result);
    return FAIL(status_of(result), "%s: %s (%s)", what, meaning, name);
}
