// The runtime's behaviour, as a program sees it.
#include "checks.cuh"
#include "kernels.cuh"

#include <atomic>
#include <mutex>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

constexpr auto UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost;

// ---- Memory ----

CHECK(copies_keep_their_bytes) {
    for (size_t size : {1, 4097, (40 << 20) + 3}) {
        std::vector<char> sent(size), got(size);
        for (size_t i = 0; i < size; i++) sent[i] = (char)(i * 2654435761u >> 13);
        char *a = on_device<char>(size + 1), *b = on_device<char>(size), *host = pinned<char>(size);
        OK(cudaMemcpy(a + 1, sent.data(), size, UP));
        OK(cudaMemcpy(b, a + 1, size, cudaMemcpyDeviceToDevice));
        OK(cudaMemcpy(host, b, size, cudaMemcpyDefault));
        OK(cudaMemcpy(a, host, size, cudaMemcpyDefault));
        OK(cudaMemcpy(got.data(), a, size, DOWN));
        REQUIRE(sent == got);
        OK(cudaMemset(b + size - 1, 7, 1));
        GIVES(fetch(b + size - 1), 7);
        OK(cudaMemcpy(a, b, 0, cudaMemcpyDefault));
        OK(cudaFree(a) || cudaFree(b) || cudaFreeHost(host) || cudaFree(nullptr));
    }
}

CHECK(copies_with_a_pitch) {
    char sent[] = "ab.cd.ef.", got[] = "------------", *a = on_device<char>(64);
    OK(cudaMemcpy2DAsync(a, 8, sent, 3, 2, 3, UP));
    OK(cudaMemcpy2DAsync(a + 32, 2, a, 8, 2, 3, cudaMemcpyDeviceToDevice));
    OK(cudaMemcpy2DAsync(got, 4, a + 32, 2, 2, 3, DOWN));
    OK(cudaDeviceSynchronize());
    REQUIRE(!strcmp(got, "ab--cd--ef--"));
}

CHECK(pageable_memory_is_read_and_written_at_the_call) {
    int *x = on_device<int>(), value = 5;
    cudaStream_t stream = new_stream();
    nap<<<1, 1, 0, stream>>>(30);
    OK(cudaMemcpyAsync(x, &value, 4, UP, stream));
    value = 6;
    OK(cudaMemcpyAsync(&value, x, 4, DOWN, stream));
    GIVES(value, 5);
}

CHECK(pointers_know_their_kind) {
    int *x = on_device<int>(8), *host = pinned<int>(8), plain;
    cudaPointerAttributes found;
    OK(cudaPointerGetAttributes(&found, x + 7));
    REQUIRE(found.type == cudaMemoryTypeDevice && found.devicePointer == x + 7 && !found.device);
    OK(cudaPointerGetAttributes(&found, host + 7));
    REQUIRE(found.type == cudaMemoryTypeHost && found.hostPointer == host + 7);
    OK(cudaPointerGetAttributes(&found, &plain));
    GIVES(found.type, cudaMemoryTypeUnregistered);
}

CHECK(a_download_lands_before_its_event) {
    int *x = on_device<int>(1 << 20), *host = pinned<int>(1 << 20);
    cudaStream_t stream = new_stream();
    cudaEvent_t event = new_event(cudaEventDisableTiming);
    for (int round = 1; round <= 20; round++) {
        add<<<1, 1, 0, stream>>>(x + (1 << 20) - 1, 1);
        OK(cudaMemcpyAsync(host, x, 4 << 20, DOWN, stream));
        OK(cudaEventRecord(event, stream));
        while ((round % 2 ? cudaEventQuery(event) : cudaStreamQuery(stream)) == cudaErrorNotReady)
            usleep(100);
        GIVES(host[(1 << 20) - 1], round);
    }
}

CHECK(an_upload_follows_a_pending_download) {
    int *x = on_device<int>(3), *host = pinned<int>(2);
    cudaStream_t first = new_stream(), second = new_stream();
    cudaEvent_t event = new_event();
    host[1] = 9;
    add<<<1, 1, 0, first>>>(x, 7);
    nap<<<1, 1, 0, first>>>(50);
    OK(cudaMemcpyAsync(host, x, 4, DOWN, first));
    OK(cudaEventRecord(event, first));
    OK(cudaStreamWaitEvent(second, event));
    // Half of it is the download's, and half the host's.
    OK(cudaMemcpyAsync(x + 1, host, 8, UP, second));
    OK(cudaStreamSynchronize(second));
    GIVES(fetch(x + 1), 7);
    GIVES(fetch(x + 2), 9);
}

CHECK(a_pinned_buffer_is_reused_after_its_event) {
    int *x = on_device<int>(16), *host = pinned<int>();
    cudaEvent_t event = new_event();
    for (int i = 0; i < 16; i++) {
        *host = i + 1;
        nap<<<1, 1>>>(2);
        OK(cudaMemcpyAsync(x + i, host, 4, UP));
        OK(cudaEventRecord(event));
        OK(cudaEventSynchronize(event));
    }
    for (int i = 0; i < 16; i++) GIVES(fetch(x + i), i + 1);
}

CHECK(registered_memory_is_pinned) {
    int *x = on_device<int>(), *host = (int *)aligned_alloc(4096, 4096);
    OK(cudaHostRegister(host, 4096, cudaHostRegisterDefault));
    add<<<1, 1>>>(x, 3);
    OK(cudaMemcpyAsync(host, x, 4, DOWN));
    OK(cudaStreamSynchronize(0));
    GIVES(*host, 3);
    OK(cudaHostUnregister(host));
}

CHECK(running_out_of_memory_passes) {
    size_t available, total;
    OK(cudaMemGetInfo(&available, &total));
    REQUIRE(available && available <= total);
    void *memory;
    GIVES(cudaMalloc(&memory, total + 1), cudaErrorMemoryAllocation);
    GIVES(cudaGetLastError(), cudaErrorMemoryAllocation);
    OK(cudaGetLastError());
    for (int i = 0; i < 3; i++) {
        OK(cudaMalloc(&memory, available / 5 * 3));
        OK(cudaFree(memory));
    }
}

CHECK(a_copy_past_the_end_fails) {
    std::vector<char> host(8 << 20);
    char *x = on_device<char>(16);
    GIVES(cudaMemcpy(host.data(), x, host.size(), DOWN), cudaErrorInvalidValue);
    cudaGetLastError();
    GIVES(fetch(x), 0);
}

// ---- Streams and events ----

CHECK(streams_wait_for_events) {
    int *x = on_device<int>(2);
    load(add, nap);
    cudaStream_t first = new_stream(), second = new_stream();
    cudaEvent_t event = new_event();
    nap<<<1, 1, 0, first>>>(50);
    add<<<1, 1, 0, first>>>(x, 4);
    OK(cudaEventRecord(event, first));
    OK(cudaStreamWaitEvent(second, event));
    OK(cudaEventDestroy(event));
    OK(cudaStreamDestroy(first));
    OK(cudaMemcpyAsync(x + 1, x, 4, cudaMemcpyDeviceToDevice, second));
    OK(cudaStreamSynchronize(second));
    GIVES(fetch(x + 1), 4);
}

CHECK(the_default_stream_waits_for_blocking_streams) {
    int *x = on_device<int>();
    load(add, nap);
    cudaStream_t stream = new_stream(cudaStreamDefault);
    nap<<<1, 1, 0, stream>>>(50);
    add<<<1, 1, 0, stream>>>(x, 4);
    GIVES(fetch(x), 4);
}

CHECK(a_busy_stream_holds_up_no_other) {
    int *x = on_device<int>(), *host = pinned<int>(2);
    load(add, nap);
    cudaStream_t slow = new_stream(), quick = new_stream();
    cudaEvent_t event = new_event();
    nap<<<1, 1, 0, slow>>>(800);
    OK(cudaMemcpyAsync(host + 1, x, 4, DOWN, slow));
    OK(cudaEventRecord(event, slow));
    add<<<1, 1, 0, quick>>>(x, 1);
    OK(cudaMemcpyAsync(host, x, 4, DOWN, quick));
    OK(cudaStreamSynchronize(quick));
    GIVES(host[0], 1);
    GIVES(cudaEventQuery(event), cudaErrorNotReady);
    GIVES(cudaStreamQuery(slow), cudaErrorNotReady);
    OK(cudaGetLastError());
    OK(cudaDeviceSynchronize());
    OK(cudaEventQuery(event));
    OK(cudaStreamQuery(slow));
    GIVES(host[1], 1);
}

CHECK(events_measure_time) {
    load(nap);
    cudaEvent_t start = new_event(), end = new_event(), untimed = new_event(cudaEventDisableTiming);
    OK(cudaEventQuery(end));
    OK(cudaEventSynchronize(end));
    float time;
    GIVES(cudaEventElapsedTime(&time, start, end), cudaErrorInvalidResourceHandle);
    for (int length : {20, 200}) {
        OK(cudaEventRecord(start));
        nap<<<1, 1>>>(length);
        OK(cudaEventRecord(untimed));
        OK(cudaEventRecord(end));
        if (length > 100) GIVES(cudaEventElapsedTime(&time, start, end), cudaErrorNotReady);
        OK(cudaEventSynchronize(end));
        OK(cudaEventElapsedTime(&time, start, end));
        REQUIRE(time > 0.9 * length && time < length + 1000);
    }
    GIVES(cudaEventElapsedTime(&time, start, untimed), cudaErrorInvalidResourceHandle);
}

CHECK(work_starts_with_no_further_call) {
    int *x = on_device<int>();
    volatile int *host = pinned<int>();
    add<<<1, 1>>>(x, 1);
    OK(cudaMemcpyAsync((int *)host, x, 4, DOWN));
    for (int i = 0; i < 5000 && !*host; i++) usleep(1000);
    GIVES(*host, 1);
}

CHECK(host_functions_run_in_order) {
    int *x = on_device<int>(2), *host = pinned<int>();
    cudaStream_t stream = new_stream();
    nap<<<1, 1, 0, stream>>>(20);
    add<<<1, 1, 0, stream>>>(x, 4);
    OK(cudaMemcpyAsync(host, x, 4, DOWN, stream));
    auto change = [](void *value) {
        usleep(20000);
        *(int *)value *= 10;
    };
    OK(cudaLaunchHostFunc(stream, change, host));
    OK(cudaMemcpyAsync(x + 1, host, 4, UP, stream));
    OK(cudaStreamSynchronize(stream));
    GIVES(*host, 40);
    GIVES(fetch(x + 1), 40);
}

// ---- Graphs ----

static cudaGraphExec_t end_capture(cudaStream_t stream, size_t wanted_nodes) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    size_t nodes;
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphGetNodes(graph, nullptr, &nodes));
    GIVES(nodes, wanted_nodes);
    OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cudaGraphDestroy(graph));
    return executable;
}

static cudaStreamCaptureStatus status_of(cudaStream_t stream) {
    cudaStreamCaptureStatus status;
    OK(cudaStreamIsCapturing(stream, &status));
    return status;
}

CHECK(a_graph_reads_pinned_memory_at_each_replay) {
    int *x = on_device<int>(), *host = pinned<int>(2);
    cudaStream_t stream = new_stream();
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMemcpyAsync(x, host, 4, UP, stream));
    add<<<1, 1, 0, stream>>>(x, 100);
    OK(cudaMemcpyAsync(host + 1, x, 4, DOWN, stream));
    cudaGraphExec_t graph = end_capture(stream, 3);
    GIVES(fetch(x), 0);
    for (int i = 1; i <= 3; i++) {
        host[0] = i;
        OK(cudaGraphLaunch(graph, stream));
        OK(cudaStreamSynchronize(stream));
        GIVES(host[1], 100 + i);
    }
    OK(cudaGraphExecDestroy(graph));
}

CHECK(replays_pass_values_through_pinned_memory) {
    int *x = on_device<int>(), *host = pinned<int>();
    cudaStream_t stream = new_stream();
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMemcpyAsync(x, host, 4, UP, stream));
    nap<<<1, 1, 0, stream>>>(10);
    add<<<1, 1, 0, stream>>>(x, 1);
    OK(cudaMemcpyAsync(host, x, 4, DOWN, stream));
    cudaGraphExec_t graph = end_capture(stream, 4);
    for (int i = 0; i < 5; i++) OK(cudaGraphLaunch(graph, stream));
    OK(cudaStreamSynchronize(stream));
    GIVES(*host, 5);
}

CHECK(streams_join_a_capture_through_events) {
    int *x = on_device<int>();
    cudaStream_t origin = new_stream(), side = new_stream();
    cudaEvent_t fork = new_event(), join = new_event();
    OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
    GIVES(status_of(side), cudaStreamCaptureStatusNone);
    OK(cudaEventRecord(fork, origin));
    OK(cudaStreamWaitEvent(side, fork));
    cudaStreamCaptureStatus status;
    unsigned long long ids[2];
    OK(cudaStreamGetCaptureInfo(origin, &status, ids));
    OK(cudaStreamGetCaptureInfo(side, &status, ids + 1));
    REQUIRE(status == cudaStreamCaptureStatusActive && ids[0] == ids[1]);
    add<<<1, 1, 0, side>>>(x, 2);
    OK(cudaEventRecord(join, side));
    OK(cudaStreamWaitEvent(origin, join));
    cudaGraphExec_t graph = end_capture(origin, 1);
    GIVES(status_of(side), cudaStreamCaptureStatusNone);
    for (int i = 0; i < 3; i++) OK(cudaGraphLaunch(graph, 0));
    GIVES(fetch(x), 6);
}

CHECK(waiting_spoils_a_capture) {
    int *x = on_device<int>();
    cudaStream_t stream = new_stream();
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    add<<<1, 1, 0, stream>>>(x, 1);
    GIVES(cudaStreamSynchronize(stream), cudaErrorStreamCaptureUnsupported);
    GIVES(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
    add<<<1, 1, 0, stream>>>(x, 2);
    OK(cudaStreamSynchronize(stream));
    GIVES(fetch(x), 2);
}

// ---- Kernels ----

template <class... Values> static void require_echo(Values... values) {
    std::string wanted;
    (wanted.append((const char *)&values, sizeof values), ...);
    std::string got(wanted.size(), 0);
    char *out = on_device<char>(got.size());
    echo<<<1, 1>>>(out, values...);
    OK(cudaGetLastError());
    OK(cudaMemcpy(got.data(), out, got.size(), DOWN));
    REQUIRE(got == wanted);
}

template <int count, int alignment> struct alignas(alignment) numbers {
    short values[count];
    numbers() {
        for (int i = 0; i < count; i++) values[i] = (short)(3 * i + 1);
    }
};

CHECK(arguments_arrive_whole) {
    require_echo('a', 2.5, (short)3, 'b', 4.5f, 1LL << 40, true);
    require_echo('a', numbers<3, 2>(), numbers<8, 16>(), 'b', numbers<64, 64>());
    require_echo(numbers<5000, 8>(), 7);
    nothing<<<1, 1>>>();
    OK(cudaGetLastError() || cudaDeviceSynchronize());
}

CHECK(launches_keep_their_shape) {
    float host[300], *x = on_device<float>(300), factor = 2;
    for (int i = 0; i < 300; i++) host[i] = i;
    OK(cudaMemcpy(x, host, sizeof host, UP));
    int count = 299;
    void *arguments[] = {&x, &factor, &count};
    OK(cudaLaunchKernel((void *)scale, 3, 128, arguments));
    REQUIRE(fetch(x + 298) == 596 && fetch(x + 299) == 299);
    cudaStream_t stream;
    OK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -1));
    OK(cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
    nothing<<<dim3(2, 3, 4), dim3(5, 6, 7), 60000, stream>>>();
    cudaLaunchAttribute cooperative = {cudaLaunchAttributeCooperative};
    cooperative.val.cooperative = 1;
    cudaLaunchConfig_t shape = {2, 32, 0, stream, &cooperative, 1};
    OK(cudaLaunchKernelEx(&shape, nothing));
    OK(cudaGetLastError() || cudaDeviceSynchronize());
}

CHECK(bad_shapes_fail_at_once) {
    const struct {
        dim3 grid, block;
        size_t shared;
    } shapes[] = {{0, 1},          {1, 1025},       {1, {32, 32, 2}},
                  {1, {1, 1, 65}}, {{1, 65536}, 1}, {1, 1, 1 << 20}};
    for (auto shape : shapes) {
        nothing<<<shape.grid, shape.block, shape.shared>>>();
        cudaError_t error = cudaPeekAtLastError();
        REQUIRE(error == cudaErrorInvalidConfiguration || error == cudaErrorInvalidValue);
        GIVES(cudaGetLastError(), error);
        OK(cudaGetLastError());
    }
    OK(cudaDeviceSynchronize());
}

CHECK(questions_about_a_kernel) {
    for (int i = 0; i < 50; i++) {
        cudaFuncAttributes attributes;
        OK(cudaFuncGetAttributes(&attributes, scale));
        REQUIRE(attributes.maxThreadsPerBlock == 1024 && attributes.numRegs > 0);
        int large, small;
        OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&large, scale, 512, 0));
        OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&small, scale, 128, 0));
        GIVES(small, 4 * large);
    }
}

ACTION(ask_for_occupancy_as_the_cache_changes) {
    auto ask = [] {
        int blocks;
        OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, scale, 128, 0));
    };
    for (auto choice : {cudaFuncCachePreferL1, cudaFuncCachePreferShared, cudaFuncCachePreferL1}) {
        OK(cudaFuncSetCacheConfig(scale, choice));
        ask();
    }
    for (int i = 0; i < 2; i++) {
        OK(cudaDeviceSetCacheConfig(cudaFuncCachePreferL1));
        ask();
    }
}

CHECK(properties_agree_with_attributes) {
    cudaDeviceProp gpu;
    int value;
    OK(cudaGetDeviceProperties(&gpu, 0));
#define ATTRIBUTE_ALONE(which, theirs)
#define PROPERTY(which, theirs, offset, field)                                                     \
    OK(cudaDeviceGetAttribute(&value, (cudaDeviceAttr)which, 0));                                  \
    GIVES(gpu.field, value);
#include "../../../src/forward/features.def"
    REQUIRE(gpu.unifiedAddressing && gpu.cooperativeLaunch && gpu.warpSize == 32);
}

static __device__ int tag = 1;
__constant__ short table[4] = {5, 6, 7, 8};
void read_other_tag(int *out);

static __global__ void read_tag(int *out) {
    *out = tag;
}

CHECK(repeated_names_stay_apart) {
    int *x = on_device<int>(2), value = 11;
    OK(cudaMemcpyToSymbol(tag, &value, 4));
    read_tag<<<1, 1>>>(x);
    read_other_tag(x + 1);
    GIVES(fetch(x), 11);
    GIVES(fetch(x + 1), 2);
}

CHECK(device_variables) {
    short value = 9, *address;
    size_t size;
    OK(cudaMemcpyToSymbolAsync(table, &value, 2, 4));
    OK(cudaGetSymbolAddress((void **)&address, table));
    OK(cudaGetSymbolSize(&size, table));
    REQUIRE(size == 8 && fetch(address + 1) == 6 && fetch(address + 2) == 9);
    GIVES(cudaMemcpyToSymbol(table, &value, 2, 8), cudaErrorInvalidValue);
    GIVES(cudaMemcpyToSymbol(value, &value, 2), cudaErrorInvalidSymbol);
}

CHECK(a_fault_sticks) {
    int *x = on_device<int>(), value;
    add<<<1, 1>>>((int *)16, 1);
    GIVES(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    cudaGetLastError();
    GIVES(cudaMemcpy(&value, x, 4, DOWN), cudaErrorIllegalAddress);
    GIVES(cudaMalloc(&x, 4), cudaErrorIllegalAddress);
    REQUIRE(strstr(cudaGetErrorString(cudaErrorIllegalAddress), "illegal memory access"));
}

// The double's fault is DOUBLE_FAULT. The calls after the first need not ask the worker.
ACTION(go_on_after_a_fault) {
    cudaEvent_t event = new_event();
    void *host;
    insist<<<1, 1>>>(0);
    printf("%d ", cudaDeviceSynchronize());
    printf("%d ", cudaMallocHost(&host, 4));
    printf("%d ", cudaEventRecord(event));
    printf("%d\n", cudaEventQuery(event));
}

CHECK(polling_finds_a_fault) {
    cudaEvent_t event = new_event();
    load(add, nap);
    nap<<<1, 1>>>(100);
    add<<<1, 1>>>((int *)16, 1);
    OK(cudaEventRecord(event));
    while (cudaEventQuery(event) == cudaErrorNotReady) usleep(100);
    GIVES(cudaEventQuery(event), cudaErrorIllegalAddress);
}

CHECK(a_kernel_prints) {
    say<<<1, 1>>>(42);
    OK(cudaDeviceSynchronize());
}

CHECK(a_kernel_asserts) {
    insist<<<1, 1>>>(0);
    GIVES(cudaDeviceSynchronize(), cudaErrorAssert);
}

// ---- Threads and processes ----

CHECK(threads_keep_the_order_of_their_locks) {
    int *x = on_device<int>(401), turn = 0;
    std::mutex lock;
    std::vector<std::thread> threads;
    for (int i = 0; i < 4; i++)
        threads.emplace_back([&] {
            for (int j = 0; j < 100; j++) {
                lock.lock();
                int mine = ++turn;
                OK(cudaMemcpyAsync(x + mine, x + mine - 1, 4, cudaMemcpyDeviceToDevice));
                add<<<1, 1>>>(x + mine, 1);
                lock.unlock();
                if (j % 10 == 0) GIVES(fetch(x + mine), mine);
            }
        });
    for (auto &thread : threads) thread.join();
    GIVES(fetch(x + 400), 400);
}

CHECK(a_waiting_thread_holds_up_no_other) {
    int *x = on_device<int>();
    load(add, nap);
    cudaStream_t slow = new_stream();
    std::atomic<bool> is_done(false);
    nap<<<1, 1, 0, slow>>>(800);
    std::thread waiter([&] {
        OK(cudaStreamSynchronize(slow));
        is_done = true;
    });
    usleep(50000);
    add<<<1, 1>>>(x, 1);
    GIVES(fetch(x), 1);
    REQUIRE(!is_done);
    waiter.join();
}

CHECK(each_thread_has_its_last_error) {
    GIVES(cudaSetDevice(99), cudaErrorInvalidDevice);
    std::thread([] { OK(cudaGetLastError()); }).join();
    GIVES(cudaGetLastError(), cudaErrorInvalidDevice);
}

template <class Work> static void in_a_child(Work work) {
    pid_t child = fork();
    if (!child) {
        work();
        exit(0);
    }
    int status;
    waitpid(child, &status, 0);
    OK(status);
}

CHECK(a_forked_child_leaves_its_parent_alone) {
    in_a_child([] { GIVES(fetch(on_device<int>()), 0); });
    int *x = on_device<int>();
    add<<<1, 1>>>(x, 1);
    in_a_child([] {});
    in_a_child([&] { GIVES(cudaMalloc(&x, 4), cudaErrorInitializationError); });
    add<<<1, 1>>>(x, 1);
    GIVES(fetch(x), 2);
}

CHECK(calls_come_from_destructors_at_exit) {
    static int *x;
    atexit([] {
        cudaError_t error = cudaFree(x);
        if (error && error != cudaErrorCudartUnloading) _exit(1);
    });
    x = on_device<int>();
    add<<<1, 1>>>(x, 1);
}

CHECK(a_reset_frees_memory_and_renews_variables) {
    size_t available, total, pitch;
    int value = 11;
    void *memory;
    OK(cudaSetDeviceFlags(cudaDeviceScheduleYield));
    OK(cudaMemGetInfo(&available, &total));
    for (int i = 0; i < 2; i++) {
        OK(cudaMalloc(&memory, available / 5 * 3));
        OK(cudaMemcpyFromSymbol(&value, tag, 4));
        GIVES(value++, 1);
        OK(cudaMemcpyToSymbol(tag, &value, 4));
        OK(cudaDeviceReset());
    }
    OK(cudaMallocPitch(&memory, &pitch, 700, 3));
    GIVES(pitch, 1024);
}
