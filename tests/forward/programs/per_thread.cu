// This file alone is compiled with `--default-stream per-thread`.
#include "checks.cuh"
#include "kernels.cuh"

#include <thread>

// Only the legacy stream cannot be captured.
CHECK(each_thread_has_a_default_stream) {
    int *total = on_device<int>(), one = 1;
    void *parameters[] = {&total, &one};
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamCaptureStatus status;
    load(add);
    OK(cudaStreamBeginCapture(0, cudaStreamCaptureModeThreadLocal));
    OK(cudaLaunchKernel((void *)add, 1, 1, parameters, 0, 0));
    OK(cudaStreamIsCapturing(cudaStreamPerThread, &status));
    GIVES(status, cudaStreamCaptureStatusActive);
    std::thread([&] { OK(cudaStreamIsCapturing(0, &status)); }).join();
    GIVES(status, cudaStreamCaptureStatusNone);
    OK(cudaStreamEndCapture(0, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    GIVES(fetch(total), 0);
    OK(cudaGraphLaunch(executable, 0));
    GIVES(fetch(total), 1);
    GIVES(cudaStreamBeginCapture(cudaStreamLegacy, cudaStreamCaptureModeGlobal),
          cudaErrorStreamCaptureUnsupported);
}
