// Named checks, each true of a real GPU too. The program runs the one that its argument names.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <dlfcn.h>
#include <map>
#include <string>

#define REQUIRE(truth)                                                                             \
    ((truth) ? (void)0 : (fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #truth), exit(1)))
#define GIVES(call, wanted) compare((long)(call), (long)(wanted), #call, __FILE__, __LINE__)
#define OK(call) GIVES(call, 0)

inline void compare(long got, long wanted, const char *call, const char *file, int line) {
    if (got == wanted) return;
    fprintf(stderr, "%s:%d: %s gave %ld, not %ld\n", file, line, call, got, wanted);
    exit(1);
}

inline std::map<std::string, void (*)()> checks;

#define CHECK(name)                                                                                \
    static void check_##name();                                                                    \
    static auto entry_##name = checks[#name] = check_##name;                                       \
    static void check_##name()

// Its outcome is for a test to judge.
#define ACTION CHECK

// No wheel has a driver to link with.
#define TEXT(name) #name
#define DRIVER(name) ((decltype(&name))from_driver(TEXT(name)))

inline void *from_driver(const char *name) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    REQUIRE(library && dlsym(library, name));
    return dlsym(library, name);
}

template <class T> T *on_device(size_t count = 1) {
    T *memory;
    OK(cudaMalloc(&memory, count * sizeof(T)));
    OK(cudaMemset(memory, 0, count * sizeof(T)));
    OK(cudaDeviceSynchronize());
    return memory;
}

template <class T> T *pinned(size_t count = 1) {
    T *memory;
    OK(cudaMallocHost(&memory, count * sizeof(T)));
    for (size_t i = 0; i < count; i++) memory[i] = T();
    return memory;
}

template <class T> T fetch(const T *memory) {
    T value;
    OK(cudaMemcpy(&value, memory, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

inline cudaEvent_t new_event(unsigned flags = cudaEventDefault) {
    cudaEvent_t event;
    OK(cudaEventCreateWithFlags(&event, flags));
    return event;
}

// Loading a kernel may wait for the GPU, which would hide a fault of order.
template <class... Kernels> void load(Kernels... kernels) {
    cudaFuncAttributes attributes;
    (OK(cudaFuncGetAttributes(&attributes, kernels)), ...);
}
