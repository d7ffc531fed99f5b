#include "support/nvidia/context.h"

wick_status context_enter(CUcontext context, int ordinal, bool relaxed, context_scope *out) {
    *out = (context_scope){.mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    CUcontext current;
    TRY_CUDA(CtxGetCurrent, &current);
    // The CUDA runtime takes a thread's context for its choice of GPU, and with none it takes the
    // first. So only that one may stay current in a thread that had none.
    if (!current && ordinal == 0) {
        TRY_CUDA(CtxSetCurrent, context);
    } else if (current != context) {
        TRY_CUDA(CtxPushCurrent, context);
        out->pushed = true;
    }
    out->relaxed = relaxed && cuda_ThreadExchangeStreamCaptureMode(&out->mode) == CUDA_SUCCESS;
    return WICK_OK;
}

wick_status context_leave(context_scope *ended, wick_status status) {
    CUcontext popped;
    if (ended->relaxed) cuda_ThreadExchangeStreamCaptureMode(&ended->mode);
    if (ended->pushed) cuda_CtxPopCurrent(&popped);
    return status;
}
