// A driver of CUDA 12 that has a few functions, and so lacks the rest.
#include "support/nvidia/driver.h"

CUresult cuInit(unsigned flags) {
    return (CUresult)flags;
}

CUresult cuDriverGetVersion(int *out_version) {
    *out_version = 12040;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **out_name) {
    *out_name = error < 999 ? "MOCK_NAME" : NULL;
    return *out_name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **out_text) {
    *out_text = error < 999 ? "mock meaning" : NULL;
    return *out_text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// Real drivers keep the symbol with no suffix, which takes 32-bit sizes.
CUresult cuMemAlloc(void) {
    return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuMemAlloc_v2(CUdeviceptr *out_memory, size_t bytes) {
    *out_memory = bytes + 1;
    return CUDA_SUCCESS;
}
