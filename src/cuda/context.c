#include "cuda/context.h"

wick_status visit_begin(const cuda_device *device, bool relaxed, visit *out) {
    *out = (visit){.mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    CUcontext current;
    TRY_CUDA(CtxGetCurrent, &current);
    // A thread with no context keeps this one, as it would after a call of the CUDA runtime.
    if (!current) TRY_CUDA(CtxSetCurrent, device->context);
    if (current && current != device->context) {
        TRY_CUDA(CtxPushCurrent, device->context);
        out->pushed = true;
    }
    out->relaxed = relaxed && cuda_ThreadExchangeStreamCaptureMode(&out->mode) == CUDA_SUCCESS;
    return WICK_OK;
}

wick_status visit_end(visit *ended, wick_status status) {
    CUcontext popped;
    if (ended->relaxed) cuda_ThreadExchangeStreamCaptureMode(&ended->mode);
    if (ended->pushed) cuda_CtxPopCurrent(&popped);
    return status;
}
