// Work whose results show any call that was lost or repeated when the link was cut.
#include "checks.cuh"
#include "kernels.cuh"

// It says "ready" and waits for a line. Then it uploads, replays a graph and downloads.
ACTION(replay_between_copies) {
    constexpr int count = 1 << 17, rounds = 40;
    int *far = on_device<int>(count), *replays = on_device<int>();
    int *sent = pinned<int>(count), *fetched = pinned<int>(count), *seen = pinned<int>();
    cudaStream_t stream = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    load(add);
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMemcpyAsync(far, sent, count / 2 * sizeof(int), cudaMemcpyHostToDevice, stream));
    add<<<1, 1, 0, stream>>>(replays, 1);
    OK(cudaMemcpyAsync(seen, replays, sizeof(int), cudaMemcpyDeviceToHost, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    puts("ready");
    fflush(stdout);
    getchar();
    for (int round = 1; round <= rounds; round++) {
        for (int i = 0; i < count; i++) sent[i] = i * 4099 + round;
        OK(cudaMemcpy(far + count / 2, sent + count / 2, count / 2 * sizeof(int),
                      cudaMemcpyHostToDevice));
        for (int i = 0; i < 3; i++) OK(cudaGraphLaunch(executable, stream));
        for (int i = 0; i < 100; i++) add<<<1, 1, 0, stream>>>(far + i, 1);
        OK(cudaMemcpyAsync(fetched, far, count * sizeof(int), cudaMemcpyDeviceToHost, stream));
        OK(cudaStreamSynchronize(stream));
        for (int i = 0; i < count; i++) GIVES(fetched[i], sent[i] + (i < 100));
        GIVES(*seen, 3 * round);
        printf("%d %d\n", *seen, fetched[0]);
    }
}
