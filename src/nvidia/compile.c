#include "nvidia/compile.h"

#include "nvidia/nvrtc.h"

#include <stdio.h>
#include <stdlib.h>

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
                      "WICK_LIBNVRTC can name an older NVRTC",
                      known[0], sm_arch);
    free(known);
    return status;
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
    wick_status status = run_compiler(program, arch, arch == sm_arch, options);
    if (status == WICK_OK) status = fetch_image(program, arch == sm_arch, out_image, out_size);
    nvrtc_DestroyProgram(&program);
    return status;
}
