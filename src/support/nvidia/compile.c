#include "support/nvidia/compile.h"

#include "support/nvidia/nvrtc.h"

#include <stdio.h>
#include <stdlib.h>

enum { LEAST_CUDA = 12000 };

// The newest architecture that NVRTC knows and that is no newer than the GPU.
static wick_status choose_arch(int sm_arch, int *out_arch) {
    const char *const what = "asking NVRTC which GPUs it knows";
    int count = 0;
    TRY(nvrtc_check(nvrtc_GetNumSupportedArchs(&count), what));
    int *known = calloc((size_t)count + 1, sizeof *known);
    if (!known) return FAIL_NO_MEMORY();
    wick_status status = nvrtc_check(nvrtc_GetSupportedArchs(known), what);
    *out_arch = 0;
    for (int index = 0; index < count; index++)
        if (known[index] <= sm_arch && known[index] > *out_arch) *out_arch = known[index];
    if (status == WICK_OK && *out_arch == 0)
        status = FAIL(WICK_UNAVAILABLE,
                      "this NVRTC compiles for sm_%d and later, but the GPU is sm_%d; "
                      "install that of CUDA 12 (nvidia-cuda-nvrtc-cu12), or name it in "
                      "WICK_LIBNVRTC",
                      known[0], sm_arch);
    free(known);
    return status;
}

wick_status nvrtc_check_gpu(int sm_arch, int driver_version) {
    if (sm_arch < LEAST_SM_ARCH)
        return FAIL(WICK_UNAVAILABLE, "the GPU is sm_%d, and wick needs sm_%d or later", sm_arch,
                    LEAST_SM_ARCH);
    const int driver_major = driver_version / 1000, driver_minor = driver_version % 1000 / 10;
    if (driver_version < LEAST_CUDA)
        return FAIL(WICK_UNAVAILABLE, "the driver is of CUDA %d.%d, and wick needs 12 or later",
                    driver_major, driver_minor);
    const char *path;
    int major, minor, arch;
    TRY(nvrtc_load(&path));
    TRY(nvrtc_check(nvrtc_Version(&major, &minor), "asking NVRTC for its version"));
    const int version = 1000 * major + 10 * minor;
    if (version < LEAST_CUDA)
        return FAIL(WICK_UNAVAILABLE, "%s is NVRTC %d.%d, and wick needs 12 or later", path, major,
                    minor);
    TRY_IN(choose_arch(sm_arch, &arch), "%s", path);
    // A driver loads the cubins of its whole major version, but no PTX that is newer than itself.
    if (arch == sm_arch ? major > driver_major : version > driver_version)
        return FAIL(WICK_UNAVAILABLE,
                    "%s is NVRTC %d.%d, whose code for sm_%d a driver of CUDA %d.%d cannot load; "
                    "update the driver, or name an older NVRTC in WICK_LIBNVRTC",
                    path, major, minor, sm_arch, driver_major, driver_minor);
    return WICK_OK;
}

static void append_log_to_message(nvrtcProgram program) {
    size_t size = 0;
    if (nvrtc_GetProgramLogSize(program, &size) != NVRTC_SUCCESS || size <= 1) return;
    char *log = malloc(size);
    if (log && nvrtc_GetProgramLog(program, log) == NVRTC_SUCCESS)
        status_set_message("%s\n%s", wick_error_message(), log);
    free(log);
}

static wick_status run_compiler(nvrtcProgram program, int arch, bool to_cubin,
                                const char *const *options) {
    int count = 0;
    while (options && options[count]) count++;
    const char **all_options = malloc((count + 1) * sizeof *all_options);
    if (!all_options) return FAIL_NO_MEMORY();
    char target[64];
    snprintf(target, sizeof target, "--gpu-architecture=%s_%d", to_cubin ? "sm" : "compute", arch);
    all_options[0] = target;
    for (int index = 0; index < count; index++) all_options[index + 1] = options[index];
    const wick_status status =
        nvrtc_check(nvrtc_CompileProgram(program, count + 1, all_options), "compiling a kernel");
    free(all_options);
    if (status != WICK_OK) append_log_to_message(program);
    return status;
}

static wick_status fetch_image(nvrtcProgram program, bool is_cubin, void **out_image,
                               size_t *out_size) {
    const char *const what = "fetching a compiled kernel";
    size_t size = 0;
    TRY(nvrtc_check((is_cubin ? nvrtc_GetCUBINSize : nvrtc_GetPTXSize)(program, &size), what));
    if (size == 0) return FAIL(WICK_DEVICE_FAULT, "%s: NVRTC made none", what);
    char *image = malloc(size);
    if (!image) return FAIL_NO_MEMORY();
    const wick_status status =
        nvrtc_check((is_cubin ? nvrtc_GetCUBIN : nvrtc_GetPTX)(program, image), what);
    if (status != WICK_OK) {
        free(image);
        return status;
    }
    *out_image = image;
    *out_size = size;
    return WICK_OK;
}

wick_status nvrtc_compile(const char *source, int sm_arch, const char *const *options,
                          void **out_image, size_t *out_size) {
    *out_image = NULL;
    *out_size = 0;
    TRY(nvrtc_load(NULL));
    int arch;
    TRY(choose_arch(sm_arch, &arch));
    nvrtcProgram program = NULL;
    TRY(nvrtc_check(nvrtc_CreateProgram(&program, source, "kernel.cu", 0, NULL, NULL),
                    "handing a kernel to NVRTC"));
    const bool is_cubin = arch == sm_arch;
    wick_status status = run_compiler(program, arch, is_cubin, options);
    if (status == WICK_OK) status = fetch_image(program, is_cubin, out_image, out_size);
    nvrtc_DestroyProgram(&program);
    return status;
}
