// A driver whose memory is the host's, and whose kernels do nothing but take a millisecond each of
// their stream's time. It tests wick's bookkeeping, and says nothing about a real GPU.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SUCCESS = 0, NOT_READY = 600, STREAMS = 16, KERNEL_NANOSECONDS = 1000000 };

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
DOES_NOTHING(cuDevicePrimaryCtxRetain)
DOES_NOTHING(cuCtxSetCurrent)
DOES_NOTHING(cuThreadExchangeStreamCaptureMode)
DOES_NOTHING(cuModuleLoadData)

#define GIVES(name, type, value)                                                                   \
    int name(__typeof__(type) *out) {                                                              \
        return *out = (value), SUCCESS;                                                            \
    }
GIVES(cuDriverGetVersion, int, 12000)
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDeviceGet, int, 0)
GIVES(cuDeviceGetName, char, 0)
GIVES(cuDeviceTotalMem_v2, size_t, 1 << 30)
GIVES(cuCtxGetCurrent, void *, NULL)
GIVES(cuModuleGetFunction, void *, busy_until)
GIVES(cuEventCreate, void *, malloc(sizeof(int64_t)))

int cuDeviceGetAttribute(int *out, int attribute) {
    enum { MAJOR = 75, MINOR = 76 };
    return *out = attribute == MAJOR ? 9 : attribute != MINOR, SUCCESS;
}

int cuStreamCreate(uintptr_t *out) {
    static uintptr_t last = STREAMS;
    return *out = --last, SUCCESS;
}

int cuStreamIsCapturing(uintptr_t stream, int *out) {
    return *out = stream == 7, SUCCESS;
}

int cuStreamSynchronize(uintptr_t stream) {
    return wait_until(*end_of(stream));
}

int cuMemAlloc_v2(void **out, size_t bytes) {
    return *out = aligned_alloc(256, (bytes + 255) / 256 * 256), SUCCESS;
}

int cuMemHostAlloc(void **out, size_t bytes) {
    return cuMemAlloc_v2(out, bytes);
}

int cuMemFree_v2(void *memory) {
    return free(memory), SUCCESS;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes) {
    return memcpy(to, from, bytes), SUCCESS;
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes) {
    return memcpy(to, from, bytes), SUCCESS;
}

int cuLaunchKernel(void *function, int gx, int gy, int gz, int bx, int by, int bz, int shared,
                   uintptr_t stream) {
    (void)function, (void)gx, (void)gy, (void)gz, (void)bx, (void)by, (void)bz, (void)shared;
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
