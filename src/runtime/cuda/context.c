#include "runtime/cuda/context.h"

#include "runtime/cuda/tiling.h"
#include "support/nvidia/launch.h"

wick_status visit_begin(const cuda_device *device, bool relaxed, visit *out) {
    *out = (visit){.mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    CUcontext current;
    TRY_CUDA(CtxGetCurrent, &current);
    // The CUDA runtime takes a thread's context for its choice of GPU, and with none it takes the
    // first. So only that one may stay current in a thread that had none.
    if (!current && device->base.dlpack.device_id == 0) {
        TRY_CUDA(CtxSetCurrent, device->context);
    } else if (current != device->context) {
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

static CUresult launch_here(const cuda_device *device, CUfunction function, unsigned blocks,
                            void **parameters, CUstream stream) {
    if (!device->overlaps_launches)
        return cuda_LaunchKernel(function, blocks, 1, 1, CUDA_THREADS, 1, 1, 0, stream, parameters,
                                 NULL);
    static const launch_attribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                             {1}};
    const launch_config config = {{blocks, 1, 1}, {CUDA_THREADS, 1, 1}, 0, stream, &overlap, 1};
    return cuda_LaunchKernelEx((const CUlaunchConfig *)&config, function, parameters, NULL);
}

wick_status cuda_launch(const cuda_device *device, CUfunction function, unsigned blocks,
                        void **parameters, CUstream stream) {
    RETURN_VISITING(
        device, false,
        cuda_check(launch_here(device, function, blocks, parameters, stream), "cuLaunchKernel"));
}
