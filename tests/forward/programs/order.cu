// Every way in which a program can learn that a download has landed, and copies between GPUs.
#include "checks.cuh"
#include "kernels.cuh"

#include <cublas_v2.h>
#include <functional>

constexpr auto UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost;

// It is long enough to be still on its way when a short answer has come.
struct download {
    static constexpr size_t count = 4 << 20;
    int *far = on_device<int>(count), *near = pinned<int>(count);
    volatile int &last = near[count - 1];

    // The last number goes up by one each time.
    void start(cudaStream_t stream) {
        add<<<1, 1, 0, stream>>>(far + count - 1, 1);
        OK(cudaMemcpyAsync(near, far, count * sizeof(int), DOWN, stream));
    }
};

static cudaGraphExec_t capture(cudaStream_t stream, std::function<void()> work) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    load(add, nap);
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cudaGraphDestroy(graph));
    return executable;
}

static void record_external(cudaEvent_t event, cudaStream_t stream) {
    OK(cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal));
}

// ---- External events ----

CHECK(a_graphs_download_lands_before_its_external_event) {
    download data;
    cudaStream_t stream = new_stream(), other = new_stream();
    cudaEvent_t event = new_event(), after = new_event();
    cudaGraphExec_t graph = capture(stream, [&] {
        data.start(stream);
        record_external(event, stream);
    });
    cudaGraphExec_t follower =
        capture(other, [&] { OK(cudaStreamWaitEvent(other, event, cudaEventWaitExternal)); });
    static int seen;
    const std::function<void()> waits[] = {
        [&] { OK(cudaEventSynchronize(event)); },
        [&] {
            while (cudaEventQuery(event) == cudaErrorNotReady) continue;
        },
        [&] { OK(cudaStreamWaitEvent(other, event) || cudaStreamSynchronize(other)); },
        [&] {
            OK(cudaStreamWaitEvent(other, event) || cudaEventRecord(after, other));
            OK(cudaEventSynchronize(after));
        },
        [&] { OK(cudaGraphLaunch(follower, other) || cudaStreamSynchronize(other)); },
        [&] {
            auto look = [](void *last) { seen = *(int *)last; };
            OK(cudaStreamWaitEvent(other, event));
            OK(cudaLaunchHostFunc(other, look, (int *)&data.last) || cudaStreamSynchronize(other));
            GIVES(seen, data.last);
        },
        [&] { OK(cudaStreamSynchronize(stream) || cudaEventQuery(event)); },
    };
    int round = 0;
    for (auto &wait : waits) {
        OK(cudaGraphLaunch(graph, stream));
        wait();
        GIVES(data.last, ++round);
        // The same event, outside any graph.
        data.start(stream);
        OK(cudaEventRecord(event, stream));
        wait();
        GIVES(data.last, ++round);
    }
    OK(cudaGraphExecDestroy(graph) || cudaGraphExecDestroy(follower) || cudaEventDestroy(event));
}

CHECK(an_external_event_follows_another_branchs_download_and_nothing_later) {
    download early, late;
    cudaStream_t stream = new_stream(), side = new_stream();
    cudaEvent_t fork = new_event(), join = new_event(), event = new_event();
    cudaGraphExec_t graph = capture(stream, [&] {
        OK(cudaEventRecord(fork, stream) || cudaStreamWaitEvent(side, fork));
        early.start(side);
        OK(cudaEventRecord(join, side) || cudaStreamWaitEvent(stream, join));
        record_external(event, stream);
        nap<<<1, 1, 0, stream>>>(1500);
        late.start(stream);
    });
    OK(cudaGraphLaunch(graph, stream) || cudaEventSynchronize(event));
    REQUIRE(early.last == 1 && late.last == 0);
    GIVES(cudaStreamQuery(stream), cudaErrorNotReady);
    early.last = 77; // It is the program's again.
    OK(cudaStreamSynchronize(stream));
    REQUIRE(early.last == 77 && late.last == 1);
}

CHECK(external_events_time_a_part_of_a_graph) {
    cudaStream_t stream = new_stream();
    cudaEvent_t start = new_event(), end = new_event();
    cudaGraphExec_t graph = capture(stream, [&] {
        record_external(start, stream);
        nap<<<1, 1, 0, stream>>>(20);
        record_external(end, stream);
        nap<<<1, 1, 0, stream>>>(600);
    });
    float time;
    OK(cudaGraphLaunch(graph, stream) || cudaStreamSynchronize(stream));
    OK(cudaEventElapsedTime(&time, start, end));
    REQUIRE(time > 18 && time < 600);
}

CHECK(launches_of_a_graph_in_two_streams_take_turns) {
    download data;
    cudaStream_t first = new_stream(), second = new_stream();
    cudaGraphExec_t graph = capture(first, [&] { data.start(first); });
    nap<<<1, 1, 0, first>>>(50);
    OK(cudaGraphLaunch(graph, first) || cudaGraphLaunch(graph, second));
    OK(cudaStreamSynchronize(second));
    GIVES(data.last, 2);
}

// ---- Calls that wait without saying so ----

CHECK(a_download_lands_before_any_call_that_waits_for_it) {
    download data;
    float *x = on_device<float>(), *spare = on_device<float>(), *one = pinned<float>(), result;
    cudaEvent_t event = new_event();
    cublasHandle_t handle;
    OK(cublasCreate(&handle));
    const std::function<void()> waits[] = {
        [&] { OK(cudaMemcpy(x, one, sizeof *x, UP)); },
        [&] { OK(cublasSdot(handle, 1, x, 1, x, 1, &result)); },
        [&] { OK(cudaFree(spare)); },
        [&] { OK(cublasDestroy(handle)); },
    };
    int round = 0;
    for (auto &wait : waits) {
        nap<<<1, 1>>>(20);
        data.start(0);
        OK(cudaEventRecord(event));
        wait();
        GIVES(data.last, ++round);
        OK(cudaEventQuery(event));
    }
}

CHECK(an_event_has_passed_once_a_later_copy_has_returned) {
    int *x = on_device<int>(), *host = pinned<int>();
    cudaEvent_t event = new_event();
    nap<<<1, 1>>>(50);
    OK(cudaEventRecord(event));
    OK(cudaMemcpy(x, host, sizeof *x, UP));
    OK(cudaEventQuery(event));
}

// ---- Two GPUs. With one, each of these copies within it. ----

static int other_gpu() {
    int count;
    OK(cudaGetDeviceCount(&count));
    return count - 1;
}

CHECK(a_copy_between_gpus_takes_its_turn_on_both) {
    const int other = other_gpu();
    int *here = on_device<int>();
    OK(cudaSetDevice(other));
    int *there = on_device<int>(2), round = 0;
    const std::function<void(int *, int, int *, int)> copies[] = {
        [](int *to, int a, int *from, int b) { OK(cudaMemcpyPeer(to, a, from, b, 4)); },
        [](int *to, int, int *from, int) { OK(cudaMemcpy(to, from, 4, cudaMemcpyDefault)); },
    };
    for (auto &copy : copies) {
        OK(cudaSetDevice(other));
        nap<<<1, 1>>>(30);
        add<<<1, 1>>>(there, 1);
        OK(cudaSetDevice(0));
        copy(here, 0, there, other);
        GIVES(fetch(here), ++round);

        nap<<<1, 1>>>(30);
        copy(there + 1, other, here, 0);
        OK(cudaSetDevice(other));
        GIVES(fetch(there + 1), round);
    }
}

CHECK(an_asynchronous_copy_between_gpus_is_in_its_stream) {
    const int other = other_gpu();
    OK(cudaSetDevice(other));
    int *there = on_device<int>();
    OK(cudaSetDevice(0));
    int *here = on_device<int>();
    cudaStream_t stream = new_stream();
    nap<<<1, 1, 0, stream>>>(30);
    add<<<1, 1, 0, stream>>>(here, 3);
    OK(cudaMemcpyPeerAsync(there, other, here, 0, 4, stream));
    OK(cudaStreamSynchronize(stream));
    GIVES(fetch(there), 3);
    GIVES(cudaMemcpyPeerAsync(there, other + 1, here, 0, 4, stream), cudaErrorInvalidDevice);
    GIVES(cudaMemcpyPeer(there, other, here, -1, 4), cudaErrorInvalidDevice);
}
