// The functions of the driver and of NVRTC that wick calls. A GPU's memory is the host's, every
// call has ended when it returns, and an "image" is the source itself.
#include "emulator.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200 };
enum { SM_ARCH = 90, ALIGNMENT = 256, UNWRITTEN = 0xfe };

#define DOES_NOTHING(name)                                                                         \
    int name(void) {                                                                               \
        return SUCCESS;                                                                            \
    }
DOES_NOTHING(cuInit)
DOES_NOTHING(cuThreadExchangeStreamCaptureMode)
DOES_NOTHING(cuCtxSetCurrent)
DOES_NOTHING(cuStreamWaitEvent)
DOES_NOTHING(cuStreamSynchronize)
DOES_NOTHING(cuEventRecord)
DOES_NOTHING(cuEventQuery)
DOES_NOTHING(cuEventSynchronize)
DOES_NOTHING(cuEventDestroy_v2)
DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(nvrtcCompileProgram)

#define GIVES(name, type, value)                                                                   \
    int name(__typeof__(type) *out) {                                                              \
        *out = (value);                                                                            \
        return SUCCESS;                                                                            \
    }
GIVES(cuDriverGetVersion, int, 13000)
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDeviceGet, int, 0)
GIVES(cuDeviceTotalMem_v2, size_t, (size_t)8 << 30)
GIVES(cuDevicePrimaryCtxRetain, uintptr_t, 1)
GIVES(cuCtxGetCurrent, uintptr_t, 1)
GIVES(cuStreamCreate, uintptr_t, 1)
GIVES(cuEventCreate, uintptr_t, 1)
GIVES(cuEventElapsedTime, float, 0)
GIVES(nvrtcGetNumSupportedArchs, int, 1)
GIVES(nvrtcGetSupportedArchs, int, SM_ARCH)

int cuDeviceGetName(char *out, int size) {
    snprintf(out, size, "An emulated GPU");
    return SUCCESS;
}

int cuDeviceGetAttribute(int *out, int attribute) {
    enum { PROCESSORS = 16, CACHE_BYTES = 38, MAJOR = 75, MINOR = 76 };
    *out = attribute == MAJOR         ? SM_ARCH / 10
           : attribute == MINOR       ? SM_ARCH % 10
           : attribute == PROCESSORS  ? 132
           : attribute == CACHE_BYTES ? 50 << 20
                                      : 0;
    return SUCCESS;
}

int cuStreamIsCapturing(void *stream, int *out) {
    (void)stream;
    *out = 0;
    return SUCCESS;
}

int cuStreamGetCaptureInfo_v2(void *stream, int *out) {
    return cuStreamIsCapturing(stream, out);
}

// ---- Memory ----

int cuMemHostAlloc(void **out, size_t bytes) {
    return posix_memalign(out, ALIGNMENT, bytes) == 0 ? SUCCESS : OUT_OF_MEMORY;
}

int cuMemAlloc_v2(void **out, size_t bytes) {
    const int result = cuMemHostAlloc(out, bytes);
    if (result == SUCCESS) memset(*out, UNWRITTEN, bytes);
    return result;
}

int cuMemFreeHost(void *memory) {
    free(memory);
    return SUCCESS;
}

int cuMemFree_v2(void *memory) {
    return cuMemFreeHost(memory);
}

int cuMemsetD8Async(void *to, unsigned char value, size_t bytes) {
    memset(to, value, bytes);
    return SUCCESS;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return SUCCESS;
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes) {
    return cuMemcpyHtoDAsync_v2(to, from, bytes);
}

// ---- Kernels ----

// No real NVRTC has this version, so the two never share an entry of wick's cache.
int nvrtcVersion(int *out_major, int *out_minor) {
    *out_major = 12;
    *out_minor = 99;
    return SUCCESS;
}

int nvrtcCreateProgram(char **out, const char *source) {
    *out = strdup(source);
    return SUCCESS;
}

int nvrtcDestroyProgram(char **program) {
    free(*program);
    return SUCCESS;
}

int nvrtcGetCUBINSize(const char *program, size_t *out) {
    *out = strlen(program) + 1;
    return SUCCESS;
}

int nvrtcGetCUBIN(const char *program, char *out) {
    memcpy(out, program, strlen(program) + 1);
    return SUCCESS;
}

int cuModuleLoadData(char **out, const char *image) {
    return nvrtcCreateProgram(out, image);
}

// wick asks a module for one function, so its source is not needed again.
int cuModuleGetFunction(emulated_kernel **out, char *module, const char *name) {
    *out = translate(module, name);
    free(module);
    return *out ? SUCCESS : INVALID_IMAGE;
}

// A launch's configuration starts with its grid and its block, of which wick uses one axis each.
int cuLaunchKernelEx(const grid_place *sizes, emulated_kernel *kernel, void **parameters) {
    run_grid(kernel, parameters, sizes[0].x, sizes[1].x);
    return SUCCESS;
}
