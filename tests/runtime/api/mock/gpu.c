// A driver whose memory is the host's, and whose kernels do nothing but take a millisecond each of
// their stream's time. It tests wick's bookkeeping, and says nothing about a real GPU.
#include "gpu.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, NOT_READY = 600 };
enum { STREAMS = 16, KERNEL_NANOSECONDS = 1000000, ALIGNMENT = 256 };

mock_gpu_state mock_gpu = {.driver_version = 13000, .sm_arch = 80, .free_bytes = SIZE_MAX / 2};

static int64_t busy_until[STREAMS]; // A stream is a small number.

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static int64_t *end_of(uintptr_t stream) {
    if (busy_until[stream] < now()) busy_until[stream] = now();
    return &busy_until[stream];
}

static int wait_until(int64_t time) {
    while (now() < time) nanosleep(&(struct timespec){.tv_nsec = 10000}, NULL);
    return SUCCESS;
}

#define DOES_NOTHING(name)                                                                         \
    int name(void) {                                                                               \
        return SUCCESS;                                                                            \
    }
DOES_NOTHING(cuInit)
DOES_NOTHING(cuThreadExchangeStreamCaptureMode)
DOES_NOTHING(cuStreamWaitEvent)

#define GIVES(name, type, value)                                                                   \
    int name(__typeof__(type) *out) {                                                              \
        return *out = (value), SUCCESS;                                                            \
    }
GIVES(cuDriverGetVersion, int, mock_gpu.driver_version)
GIVES(cuDeviceGetCount, int, MOCK_GPUS)
GIVES(cuDeviceGetName, char, 0)
GIVES(cuDeviceTotalMem_v2, size_t, 1 << 30)
GIVES(cuModuleGetFunction, void *, busy_until)
GIVES(cuEventCreate, void *, malloc(sizeof(int64_t)))

int cuDeviceGetAttribute(int *out, int attribute) {
    enum { MAJOR = 75, MINOR = 76 };
    *out = attribute == MAJOR   ? mock_gpu.sm_arch / 10
           : attribute == MINOR ? mock_gpu.sm_arch % 10
                                : 1;
    return SUCCESS;
}

int cuDeviceGet(int *out, int ordinal) {
    *out = ordinal;
    return SUCCESS;
}

// A GPU's context is its ordinal plus 1.
static _Thread_local uintptr_t contexts[4];
static _Thread_local int depth;

GIVES(cuCtxGetCurrent, uintptr_t, contexts[depth])
GIVES(cuCtxPopCurrent_v2, uintptr_t, contexts[depth--])

int cuDevicePrimaryCtxRetain(uintptr_t *out, int gpu) {
    *out = gpu + 1;
    return SUCCESS;
}

int cuCtxSetCurrent(uintptr_t context) {
    contexts[depth] = context;
    return SUCCESS;
}

int cuCtxPushCurrent_v2(uintptr_t context) {
    depth++;
    return cuCtxSetCurrent(context);
}

static int take(size_t bytes) {
    if (bytes > mock_gpu.free_bytes) return OUT_OF_MEMORY;
    mock_gpu.free_bytes -= bytes;
    return SUCCESS;
}

int cuModuleLoadData(void) {
    mock_gpu.loads++;
    return take(MOCK_KERNEL_BYTES);
}

int cuStreamCreate(uintptr_t *out) {
    static uintptr_t last = STREAMS;
    return *out = --last, SUCCESS;
}

int cuStreamIsCapturing(uintptr_t stream, int *out) {
    return *out = stream == MOCK_CAPTURING_STREAM, SUCCESS;
}

int cuStreamGetCaptureInfo_v2(uintptr_t stream, int *out) {
    return cuStreamIsCapturing(stream, out);
}

int cuStreamSynchronize(uintptr_t stream) {
    return wait_until(*end_of(stream));
}

int cuMemHostAlloc(void **out, size_t bytes) {
    *out = aligned_alloc(ALIGNMENT, (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
    return SUCCESS;
}

// A block's size lies before it.
int cuMemAlloc_v2(char **out, size_t bytes) {
    if (take(bytes) != SUCCESS) return OUT_OF_MEMORY;
    void *block;
    cuMemHostAlloc(&block, ALIGNMENT + bytes);
    *(size_t *)block = bytes;
    *out = (char *)block + ALIGNMENT;
    return SUCCESS;
}

int cuMemFree_v2(char *memory) {
    mock_gpu.free_bytes += *(size_t *)(memory - ALIGNMENT);
    free(memory - ALIGNMENT);
    return SUCCESS;
}

int cuMemsetD8Async(void *to, unsigned char value, size_t bytes) {
    mock_gpu.zeroings++;
    memset(to, value, bytes);
    return SUCCESS;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes) {
    mock_gpu.uploads++;
    memcpy(to, from, bytes);
    return SUCCESS;
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes) {
    return memcpy(to, from, bytes), SUCCESS;
}

int cuLaunchKernel(void *function, int gx, int gy, int gz, int bx, int by, int bz, int shared,
                   uintptr_t stream) {
    (void)function, (void)gx, (void)gy, (void)gz, (void)bx, (void)by, (void)bz, (void)shared;
    if (take(mock_gpu.stack_bytes) != SUCCESS) return OUT_OF_MEMORY;
    mock_gpu.stack_bytes = 0;
    mock_gpu.launches++;
    return *end_of(stream) += KERNEL_NANOSECONDS, SUCCESS;
}

int cuEventRecord(int64_t *event, uintptr_t stream) {
    return *event = *end_of(stream), SUCCESS;
}

int cuEventQuery(const int64_t *event) {
    return now() < *event ? NOT_READY : SUCCESS;
}

int cuEventSynchronize(const int64_t *event) {
    return wait_until(*event);
}

int cuEventElapsedTime(float *out, const int64_t *start, const int64_t *end) {
    *out = (float)(*end - *start) / 1e6F;
    return cuEventQuery(start) | cuEventQuery(end);
}

int cuEventDestroy_v2(void *event) {
    return free(event), SUCCESS;
}
