// Runs a check or an action.
#include "checks.cuh"
#include "kernels.cuh"

#include <chrono>

ACTION(list_devices) {
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error) puts(cudaGetErrorName(error));
    for (int i = 0; !error && i < count; i++) {
        cudaDeviceProp gpu;
        OK(cudaGetDeviceProperties(&gpu, i));
        OK(cudaSetDevice(i));
        int *x = on_device<int>();
        add<<<1, 1>>>(x, 1);
        GIVES(fetch(x), 1);
        cudaPointerAttributes found;
        OK(cudaPointerGetAttributes(&found, x));
        GIVES(found.device, i);
        puts(gpu.name);
    }
}

// $STEPS times: ten launches, and what PyTorch does for `.item()`. It prints each one's seconds.
ACTION(steps) {
    int *x = on_device<int>(), *host = pinned<int>();
    for (int step = 1; step <= atoi(getenv("STEPS")); step++) {
        auto start = std::chrono::steady_clock::now();
        cudaStream_t stream = new_stream();
        cudaEvent_t event = new_event();
        OK(cudaMemcpyAsync(x, host, 4, cudaMemcpyHostToDevice, stream));
        for (int i = 0; i < 10; i++) add<<<1, 1, 0, stream>>>(x, 1);
        OK(cudaEventRecord(event, stream));
        cudaEventQuery(event);
        OK(cudaMemcpyAsync(host, x, 4, cudaMemcpyDeviceToHost, stream));
        OK(cudaStreamSynchronize(stream));
        OK(cudaEventDestroy(event) || cudaStreamDestroy(stream));
        GIVES(*host, 10 * step);
        std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
        printf("%f\n", time.count());
    }
}

static void announce(const char *words) {
    puts(words);
    fflush(stdout);
}

ACTION(go_on_after_a_line) {
    int *x = on_device<int>(), value;
    announce("ready");
    getchar();
    add<<<1, 1>>>(x, 1);
    announce(cudaGetErrorName(cudaMemcpy(&value, x, 4, cudaMemcpyDeviceToHost)));
    announce(cudaGetErrorName(cudaDeviceSynchronize()));
}

ACTION(wait_for_a_minute) {
    load(nap);
    nap<<<1, 1>>>(60000);
    announce("ready");
    announce(cudaGetErrorName(cudaDeviceSynchronize()));
}

ACTION(call_the_unsupported) {
    cudaArray_t array;
    cudaChannelFormatDesc format = {32, 0, 0, 0, cudaChannelFormatKindFloat};
    for (int i = 0; i < 2; i++) announce(cudaGetErrorName(cudaMallocArray(&array, &format, 8)));
    GIVES(fetch(on_device<int>()), 0);
}

ACTION(allocate_megabytes) {
    void *memory;
    int count = 0;
    while (cudaMalloc(&memory, 1 << 20) == cudaSuccess) count++;
    printf("%d %s\n", count, cudaGetErrorName(cudaGetLastError()));
}

ACTION(allocate_managed_memory) {
    void *memory;
    announce(cudaGetErrorName(cudaMallocManaged(&memory, 64)));
}

CHECK(a_kernel_reads_and_writes_pinned_memory) {
    int *host = pinned<int>(3), *five = on_device<int>();
    cudaStream_t stream = new_stream();
    add<<<1, 1, 0, stream>>>(five, 5);
    host[0] = 7;
    OK(cudaMemcpyAsync(host + 1, five, sizeof *five, cudaMemcpyDeviceToHost, stream));
    add<<<1, 1, 0, stream>>>(host + 1, 2);
    add<<<1, 1, 0, stream>>>(host + 1, 4);
    OK(cudaStreamSynchronize(stream));
    REQUIRE(host[0] == 7 && host[1] == 11 && host[2] == 0);
}

CHECK(a_range_of_pinned_memory_keeps_its_length_and_alignment) {
    alignas(256) static char memory[512];
    char *first = memory + 4, *end = first + 100, **seen = on_device<char *>(2);
    OK(cudaHostRegister(first, end - first, cudaHostRegisterDefault));
    echo<<<1, 1>>>((char *)seen, first, end);
    GIVES(fetch(seen + 1) - fetch(seen), 100);
    GIVES((size_t)fetch(seen) % 256, 4);
}

ACTION(give_a_kernel_much_pinned_memory) {
    add<<<1, 1>>>(pinned<int>(5 << 20), 2);
    puts(cudaGetErrorName(cudaGetLastError()));
}

int main(int count, char **words) {
    REQUIRE(count == 2 && checks.count(words[1]));
    checks[words[1]]();
}
