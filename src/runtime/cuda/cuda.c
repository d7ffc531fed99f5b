#include "runtime/cuda/cuda.h"

#include "runtime/cuda/context.h"
#include "runtime/cuda/image.h"
#include "runtime/cuda/tiling.h"
#include "support/nvidia/compile.h"
#include "support/nvidia/launch.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_GPUS = 64 };

// ---- Memory ----

static wick_status allocate_here(size_t bytes, void **out_memory) {
    CUdeviceptr memory;
    TRY_CUDA(MemAlloc, &memory, bytes);
    *out_memory = (void *)(uintptr_t)memory;
    return WICK_OK;
}

static wick_status allocate(wick_device *device, size_t bytes, void **out_memory) {
    RETURN_IN_CONTEXT(device, true, allocate_here(bytes, out_memory));
}

static void release(wick_device *device, void *memory) {
    context_scope call;
    if (device_enter((cuda_device *)device, true, &call) != WICK_OK) return;
    cuda_MemFree((uintptr_t)memory);
    context_leave(&call, WICK_OK);
}

static wick_status allocate_pinned(wick_device *device, size_t bytes, void **out_memory) {
    RETURN_IN_CONTEXT(device, true,
                      cuda_check(cuda_MemHostAlloc(out_memory, bytes, 0), "pinning memory"));
}

static void release_pinned(wick_device *device, void *memory) {
    context_scope call;
    if (device_enter((cuda_device *)device, true, &call) != WICK_OK) return;
    cuda_MemFreeHost(memory);
    context_leave(&call, WICK_OK);
}

static wick_status wait_after(CUresult queued, CUstream stream) {
    TRY(cuda_check(queued, "copying"));
    TRY_CUDA(StreamSynchronize, stream);
    return WICK_OK;
}

static wick_status upload(wick_device *device, void *to, const void *from, size_t bytes,
                          wick_stream stream) {
    RETURN_IN_CONTEXT(device, false,
                      wait_after(cuda_MemcpyHtoDAsync((uintptr_t)to, from, bytes, stream), stream));
}

static wick_status download(wick_device *device, void *to, const void *from, size_t bytes,
                            wick_stream stream) {
    RETURN_IN_CONTEXT(device, false,
                      wait_after(cuda_MemcpyDtoHAsync(to, (uintptr_t)from, bytes, stream), stream));
}

static wick_status synchronize(wick_device *device, wick_stream stream) {
    RETURN_IN_CONTEXT(device, false, wait_after(CUDA_SUCCESS, stream));
}

// ---- Kernels ----

// An image that the driver refuses may be a bad one from the cache.
static wick_status load_module(const cuda_device *device, const kernel *of, CUmodule *out_module) {
    CUresult result = CUDA_SUCCESS;
    for (int attempt = 0; attempt < 2; attempt++) {
        void *image;
        TRY(cuda_image(of, device->sm_arch, attempt > 0, &image));
        result = cuda_ModuleLoadData(out_module, image);
        free(image);
        if (result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY) break;
    }
    return cuda_check(result, "loading a kernel");
}

static wick_status load_here(const cuda_device *device, kernel *fresh) {
    CUmodule module;
    TRY(load_module(device, fresh, &module));
    CUfunction function;
    const CUresult result = cuda_ModuleGetFunction(&function, module, fresh->name);
    if (result != CUDA_SUCCESS) cuda_ModuleUnload(module);
    fresh->loaded = result == CUDA_SUCCESS ? function : NULL;
    return cuda_check(result, "cuModuleGetFunction");
}

static wick_status load(wick_device *device, kernel *fresh) {
    RETURN_IN_CONTEXT(device, true, load_here((cuda_device *)device, fresh));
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
    RETURN_IN_CONTEXT(
        device, false,
        cuda_check(launch_here(device, function, blocks, parameters, stream), "cuLaunchKernel"));
}

static wick_status launch_untimed(cuda_device *device, const launch *ready, wick_stream stream) {
    void *parameters[] = {ready->words};
    return cuda_launch(device, ready->kernel->loaded, ready->chunks, parameters, stream);
}

static wick_status launch_timed(cuda_device *device, const launch *ready, wick_stream stream) {
    const bool is_timed = gpu_timer_begin(&device->timer, stream, ready->name, ready->bytes);
    if (is_timed) gpu_timer_name_kernel(&device->timer, ready->kernel->name);
    const wick_status status = launch_untimed(device, ready, stream);
    if (is_timed) gpu_timer_end(&device->timer, stream, status == WICK_OK);
    return status;
}

static wick_status launch_kernel(wick_device *device, const launch *ready, wick_stream stream) {
    if (!profile_is_on() || !profile_wants_cuda())
        return launch_untimed((cuda_device *)device, ready, stream);
    RETURN_IN_CONTEXT(device, true, launch_timed((cuda_device *)device, ready, stream));
}

// The device is never destroyed, so it never unloads a kernel either.
static const device_operations operations = {
    .alloc = allocate,
    .free = release,
    .upload = upload,
    .download = download,
    .synchronize = synchronize,
    .tile = cuda_tile,
    .load = load,
    .launch = launch_kernel,
    .open_workspace = cuda_open_workspace,
    .close_workspace = cuda_close_workspace,
    .alloc_pinned = allocate_pinned,
    .free_pinned = release_pinned,
    .share_workspace = cuda_share_workspace,
    .wrap_workspace = cuda_wrap_workspace,
    .is_capturing = cuda_is_capturing,
    .write_workspace = cuda_write_workspace,
    .enter_workspace = cuda_enter_workspace,
    .leave_workspace = cuda_leave_workspace,
};

// ---- Opening ----

static wick_status describe(cuda_device *device, CUdevice gpu, int ordinal) {
    int major, minor, processors, cache, pools, version;
    size_t memory;
    char model[128];
    TRY_CUDA(DeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu);
    TRY_CUDA(DeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu);
    TRY_CUDA(DeviceGetAttribute, &processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu);
    TRY_CUDA(DeviceGetAttribute, &cache, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, gpu);
    TRY_CUDA(DeviceGetAttribute, &pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, gpu);
    TRY_CUDA(DeviceTotalMem, &memory, gpu);
    TRY_CUDA(DeviceGetName, model, sizeof model, gpu);
    device->sm_arch = 10 * major + minor;
    device->has_pools = pools;
    // A GPU that could run nothing must not be chosen as the best device.
    TRY_CUDA(DriverGetVersion, &version);
    TRY_IN(nvrtc_check_gpu(device->sm_arch, version), "%s", model);
    // Drivers can capture such launches from 12.3 on.
    device->overlaps_launches = major >= 9 && version >= 12030;
    wick_device *base = &device->base;
    base->kind = kDLCUDA;
    base->dlpack = (DLDevice){kDLCUDA, ordinal};
    base->cache_bytes = cache;
    base->direct_words = CUDA_DIRECT_WORDS;
    base->inline_words = CUDA_INLINE_WORDS;
    snprintf(base->name, sizeof base->name, "cuda:%d", ordinal);
    snprintf(base->description, sizeof base->description, "%s, sm_%d, %d multiprocessors, %.0f GiB",
             model, device->sm_arch, processors, (double)memory / (1 << 30));
    return WICK_OK;
}

static wick_status equip_here(cuda_device *device) {
    void *fault_word;
    TRY_CUDA(MemHostAlloc, &fault_word, sizeof *device->base.fault_word, 0);
    device->base.fault_word = fault_word;
    *device->base.fault_word = 0;
    const CUresult result = cuda_StreamCreate(&device->own_stream, CU_STREAM_NON_BLOCKING);
    if (result != CUDA_SUCCESS) cuda_MemFreeHost(fault_word);
    return cuda_check(result, "cuStreamCreate");
}

static wick_status equip(cuda_device *device) {
    RETURN_IN_CONTEXT(device, true, equip_here(device));
}

static wick_status create(int ordinal, cuda_device *device) {
    int count;
    CUdevice gpu;
    TRY_CUDA(Init, 0);
    TRY_CUDA(DeviceGetCount, &count);
    if (ordinal >= count)
        return FAIL(WICK_UNAVAILABLE, "the driver reports %d GPU%s", count, count == 1 ? "" : "s");
    TRY_CUDA(DeviceGet, &gpu, ordinal);
    TRY(describe(device, gpu, ordinal));
    TRY_CUDA(DevicePrimaryCtxRetain, &device->context, gpu);
    const wick_status status = equip(device);
    if (status != WICK_OK) {
        cuda_DevicePrimaryCtxRelease(gpu);
        return status;
    }
    pthread_mutex_init(&device->lock, NULL);
    gpu_timer_initialise(&device->timer, device->context, ordinal);
    device_initialise(&device->base, &operations);
    return WICK_OK;
}

wick_status cuda_open(int ordinal, wick_device **out_device) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static cuda_device *devices[MAX_GPUS];
    if (ordinal >= MAX_GPUS)
        return FAIL(WICK_UNAVAILABLE, "cuda:%d: at most %d GPUs can be used", ordinal, MAX_GPUS);
    pthread_mutex_lock(&lock);
    wick_status status = WICK_OK;
    if (!devices[ordinal]) {
        cuda_device *fresh = calloc(1, sizeof *fresh);
        status = fresh ? create(ordinal, fresh) : FAIL_NO_MEMORY();
        if (status == WICK_OK)
            devices[ordinal] = fresh;
        else
            free(fresh);
    }
    if (status == WICK_OK) *out_device = device_retain(&devices[ordinal]->base);
    pthread_mutex_unlock(&lock);
    TRY_IN(status, "cuda:%d", ordinal);
    return WICK_OK;
}
