#include "support/nvidia/nvrtc.h"

#include "support/nvidia/library.h"
#include "support/nvidia/nvrtc_search.h"

static lazy_library nvrtc = {.title = "NVRTC",
                             .variable = "WICK_LIBNVRTC",
                             .search = nvrtc_search,
                             .after_opening = nvrtc_load_builtins,
                             .once = PTHREAD_ONCE_INIT};

#define TYPE(name, definition)
#define ENUMERATION(name, constants)
#define FUNCTION(name, suffix, parameters, arguments)                                              \
    DEFINE_LAZY_FUNCTION(&nvrtc, nvrtcResult, nvrtc_##name, "nvrtc" #name #suffix, parameters,     \
                         arguments)
#include "support/nvidia/nvrtc.def"

const char *nvrtc_GetErrorString(nvrtcResult result) {
    const char *(*const bound)(nvrtcResult) = library_symbol(&nvrtc, "nvrtcGetErrorString");
    const char *name = bound ? bound(result) : NULL;
    return name ? name : "an unknown error of NVRTC";
}

wick_status nvrtc_load(const char **out_path) {
    return library_load(&nvrtc, out_path);
}

wick_status nvrtc_check(nvrtcResult result, const char *what) {
    if (result == NVRTC_SUCCESS) return WICK_OK;
    if ((int)result == LIBRARY_CALL_MISSING) TRY_IN(library_explain_missing(&nvrtc), "%s", what);
    // The second of these is how NVRTC says that libnvrtc-builtins is missing.
    const wick_status status = result == NVRTC_ERROR_OUT_OF_MEMORY ? WICK_NO_MEMORY
                               : result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE
                                   ? WICK_UNAVAILABLE
                                   : WICK_DEVICE_FAULT;
    return FAIL(status, "%s: %s", what, nvrtc_GetErrorString(result));
}
