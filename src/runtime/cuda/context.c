#include "runtime/cuda/context.h"

#include "runtime/cuda/tiling.h"
#include "support/nvidia/launch.h"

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
    RETURN_IN_CONTEXT(
        device, false,
        cuda_check(launch_here(device, function, blocks, parameters, stream), "cuLaunchKernel"));
}
