// The names and meanings of the errors that tests provoke.
#include "double.h"

#include <cuda_runtime_api.h>

typedef struct error {
    int code;
    const char *driver_name, *runtime_name, *meaning;
} error;

#define ROW(driver, runtime, meaning)                                                              \
    { CUDA_ERROR_##driver, "CUDA_ERROR_" #driver, "cudaError" #runtime, meaning }

static const error errors[] = {
    {0, "CUDA_SUCCESS", "cudaSuccess", "no error"},
    ROW(INVALID_VALUE, InvalidValue, "invalid argument"),
    ROW(OUT_OF_MEMORY, MemoryAllocation, "out of memory"),
    ROW(NOT_INITIALIZED, InitializationError, "initialization error"),
    {cudaErrorInvalidConfiguration, NULL, "cudaErrorInvalidConfiguration",
     "invalid configuration argument"},
    ROW(NO_DEVICE, NoDevice, "no CUDA-capable device is detected"),
    ROW(INVALID_DEVICE, InvalidDevice, "invalid device ordinal"),
    ROW(INVALID_IMAGE, InvalidKernelImage, "device kernel image is invalid"),
    ROW(INVALID_CONTEXT, DeviceUninitialized, "invalid device context"),
    ROW(NO_BINARY_FOR_GPU, NoKernelImageForDevice,
        "no kernel image is available for execution on the device"),
    ROW(INVALID_HANDLE, InvalidResourceHandle, "invalid resource handle"),
    ROW(NOT_FOUND, SymbolNotFound, "named symbol not found"),
    ROW(NOT_READY, NotReady, "device not ready"),
    ROW(ILLEGAL_ADDRESS, IllegalAddress, "an illegal memory access was encountered"),
    ROW(ASSERT, Assert, "device-side assert triggered"),
    ROW(NOT_SUPPORTED, NotSupported, "operation not supported"),
    ROW(STREAM_CAPTURE_UNSUPPORTED, StreamCaptureUnsupported,
        "operation not permitted when stream is capturing"),
    ROW(STREAM_CAPTURE_INVALIDATED, StreamCaptureInvalidated,
        "operation failed due to a previous error during capture"),
    ROW(STREAM_CAPTURE_UNJOINED, StreamCaptureUnjoined, "capturing stream has unjoined work"),
    ROW(UNKNOWN, Unknown, "unknown error"),
};

static const error *find(int code) {
    static const error none = {.runtime_name = "unrecognized error code",
                               .meaning = "unrecognized error code"};
    for (size_t i = 0; i < COUNT(errors); i++)
        if (errors[i].code == code) return &errors[i];
    return &none;
}

CUresult cuGetErrorName(CUresult code, const char **out) {
    *out = find(code)->driver_name;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **out) {
    TRY(cuGetErrorName(code, out));
    *out = find(code)->meaning;
    return CUDA_SUCCESS;
}

// The real one starts the driver too.
const char *cudaGetErrorName(cudaError_t code) {
    cuInit(0);
    return find(code)->runtime_name;
}

const char *cudaGetErrorString(cudaError_t code) {
    return find(code)->meaning;
}

static CUlogsCallback log_callback;

CUresult cuLogsRegisterCallback(CUlogsCallback callback, void *data, CUlogsCallbackHandle *out) {
    log_callback = callback;
    return CUDA_SUCCESS;
}

void complain(const char *message) {
    if (log_callback) log_callback(NULL, CU_LOG_LEVEL_ERROR, (char *)message, strlen(message));
}
