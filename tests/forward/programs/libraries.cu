// The driver's API, NVRTC and cuBLAS.
#include "checks.cuh"

#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>
#include <vector>

static std::vector<char> compile(bool wants_ptx) {
    const char *source = "extern \"C\" __global__ void add(int *total, int n) { *total += n; }";
    cudaDeviceProp gpu;
    OK(cudaGetDeviceProperties(&gpu, 0));
    std::string target = "-arch=sm_" + std::to_string(10 * gpu.major + gpu.minor);
    const char *option = wants_ptx ? "-arch=compute_75" : target.c_str();
    nvrtcProgram program;
    OK(nvrtcCreateProgram(&program, source, "add.cu", 0, nullptr, nullptr));
    OK(nvrtcCompileProgram(program, 1, &option));
    size_t size;
    OK((wants_ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(program, &size));
    std::vector<char> image(size);
    OK((wants_ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(program, image.data()));
    return image;
}

static void run_with_the_driver(bool wants_ptx) {
    CUdevice device;
    CUcontext context;
    CUmodule module;
    CUfunction add, absent;
    CUdeviceptr x;
    OK(DRIVER(cuInit)(0));
    OK(DRIVER(cuDeviceGet)(&device, 0));
    OK(DRIVER(cuDevicePrimaryCtxRetain)(&context, device));
    OK(DRIVER(cuCtxSetCurrent)(context));
    OK(DRIVER(cuModuleLoadData)(&module, compile(wants_ptx).data()));
    OK(DRIVER(cuModuleGetFunction)(&add, module, "add"));
    GIVES(DRIVER(cuModuleGetFunction)(&absent, module, "absent"), CUDA_ERROR_NOT_FOUND);
    int value = 3;
    OK(DRIVER(cuMemAlloc)(&x, 4));
    OK(DRIVER(cuMemcpyHtoD)(x, &value, 4));
    void *arguments[] = {&x, &value};
    OK(DRIVER(cuLaunchKernel)(add, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
    struct {
        CUdeviceptr total;
        int amount;
    } packed = {x, 10};
    size_t size = 12;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};
    OK(DRIVER(cuLaunchKernel)(add, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra));
    OK(DRIVER(cuMemcpyDtoH)(&value, x, 4));
    GIVES(value, 16);
    GIVES(fetch((int *)x), 16);
    OK(DRIVER(cuModuleUnload)(module));
    OK(DRIVER(cuMemFree)(x));
    REQUIRE(DRIVER(cuModuleLoadData)(&module, "neither PTX nor a cubin") != CUDA_SUCCESS);
    OK(DRIVER(cuCtxSynchronize)());
}

CHECK(the_driver_runs_a_cubin) {
    run_with_the_driver(false);
}

CHECK(the_driver_runs_ptx) {
    run_with_the_driver(true);
}

CHECK(a_library_serves_every_device_and_either_api) {
    cudaLibrary_t library;
    cudaKernel_t add, absent;
    int count, amount = 3, limit;
    std::vector<char> image = compile(false);
    OK(cudaLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    image.assign(image.size(), 0);
    OK(cudaLibraryGetKernel(&add, library, "add"));
    GIVES(cudaLibraryGetKernel(&absent, library, "absent"), cudaErrorSymbolNotFound);
    OK(cudaGetDeviceCount(&count));
    for (int device = 0; device < count; device++)
        OK(cudaKernelSetAttributeForDevice(add, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                           60000 + device, device));
    for (int device = 0; device < count; device++) {
        OK(cudaSetDevice(device));
        int *x = on_device<int>();
        void *arguments[] = {&x, &amount};
        CUfunction function;
        OK(DRIVER(cuKernelGetAttribute)(&limit, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                        add, device));
        GIVES(limit, 60000 + device);
        OK(cudaLaunchKernel((void *)add, 1, 1, arguments, 60000));
        OK(DRIVER(cuKernelGetFunction)(&function, add));
        OK(DRIVER(cuLaunchKernel)(function, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
        GIVES(fetch(x), 6);
    }
    OK(cudaLibraryUnload(library));
}

CHECK(the_drivers_log_explains_a_failure) {
    std::string heard;
    CUlogsCallbackHandle callback;
    CUmodule module;
    CUfunction function;
    auto hear = [](void *all, CUlogLevel, char *words, size_t size) {
        ((std::string *)all)->append(words, size);
    };
    OK(DRIVER(cuInit)(0));
    OK(DRIVER(cuLogsRegisterCallback)(hear, &heard, &callback));
    OK(cudaFree(nullptr));
    OK(DRIVER(cuModuleLoadData)(&module, compile(false).data()));
    OK(DRIVER(cuModuleGetFunction)(&function, module, "add"));
    REQUIRE(heard.empty());
    GIVES(DRIVER(cuModuleGetFunction)(&function, module, "absent"), CUDA_ERROR_NOT_FOUND);
    REQUIRE(!heard.empty());
    puts(heard.c_str());
    heard.clear();
    OK(DRIVER(cuLogsUnregisterCallback)(callback));
    GIVES(DRIVER(cuModuleGetFunction)(&function, module, "absent"), CUDA_ERROR_NOT_FOUND);
    REQUIRE(heard.empty());
}

CHECK(tensor_maps_follow_their_arguments) {
    cudaDeviceProp gpu;
    OK(cudaGetDeviceProperties(&gpu, 0));
    if (gpu.major < 9) return;
    decltype(&cuTensorMapEncodeTiled) encode;
    OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000,
                                        cudaEnableDefault));
    float *x = on_device<float>(1 << 14);
    auto map_of = [&](float *address, cuuint64_t rows) {
        CUtensorMap map = {};
        cuuint64_t sizes[] = {64, rows}, stride = 256;
        cuuint32_t box[] = {16, 16}, steps[] = {1, 1};
        OK(encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, address, sizes, &stride, box, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
                  CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
        return std::string((char *)&map, sizeof map);
    };
    REQUIRE(map_of(x, 64) == map_of(x, 64));
    REQUIRE(map_of(x, 64) != map_of(x, 32));
    REQUIRE(map_of(x, 64) != map_of(x + 64, 64));
}

CHECK(cublas_takes_scalars_from_either_side) {
    float host[] = {1, 2, 3, 4, 5, 6, 7, 8, 3, 1}, *a = on_device<float>(14), *c = a + 10;
    OK(cudaMemcpy(a, host, sizeof host, cudaMemcpyHostToDevice));
    cublasHandle_t handle;
    OK(cublasCreate(&handle));
    OK(cublasSetStream(handle, new_stream(cudaStreamDefault)));
    float alpha = 2, beta = 0;
    OK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &alpha, a, 2, a + 4, 2, &beta, c, 2));
    alpha = -1;
    GIVES(fetch(c + 3), 2 * 46);
    OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
    OK(cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 2, 2, a + 8, a, 2, a + 4, 2, a + 9, c, 2));
    GIVES(fetch(c + 3), 2 * 46 + 3 * 53);
    OK(cublasDestroy(handle));
}

CHECK(cublas_copies_parts_of_matrices) {
    float host[] = {1, 2, 3, 4, 5, 6}, back[6] = {}, *a = on_device<float>(8);
    OK(cublasSetMatrix(2, 2, sizeof *a, host, 3, a, 4));
    OK(cublasSetVectorAsync(2, sizeof *a, host + 2, 3, a + 2, 1, nullptr));
    OK(cublasGetVector(3, sizeof *a, a + 1, 2, back, 1));
    OK(cublasGetMatrixAsync(1, 2, sizeof *a, a, 4, back + 3, 2, nullptr));
    OK(cudaDeviceSynchronize());
    const float wanted[] = {2, 6, 5, 1, 0, 4};
    for (int i = 0; i < 6; i++) GIVES(back[i], wanted[i]);
    GIVES(cublasSetVector(2, 0, host, 1, a, 1), CUBLAS_STATUS_INVALID_VALUE);
}

// Natively, cuBLAS refuses this at once.
ACTION(make_a_bad_product) {
    float *a = on_device<float>(16), one = 1;
    cublasHandle_t handle;
    OK(cublasCreate(&handle));
    printf("%d ", cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, 2, a, 2, &one,
                              a + 8, 1));
    printf("%d ", cudaDeviceSynchronize());
    printf("%d\n", cudaDeviceSynchronize());
}

ACTION(make_a_bad_product_and_poll_an_event) {
    float *a = on_device<float>(16), one = 1;
    cublasHandle_t handle;
    OK(cublasCreate(&handle));
    cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, 2, a, 2, &one, a + 8, 1);
    cudaEvent_t event = new_event();
    OK(cudaEventRecord(event));
    cudaError_t status;
    while ((status = cudaEventQuery(event)) == cudaErrorNotReady) continue;
    printf("%d %d\n", status, cudaEventQuery(event));
}

ACTION(make_a_bad_product_and_read_a_sum) {
    float *a = on_device<float>(16), one = 1, sum;
    cublasHandle_t handle;
    OK(cublasCreate(&handle));
    cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, 2, a, 2, &one, a + 8, 1);
    for (int i = 0; i < 2; i++) printf("%d ", cublasSdot(handle, 4, a + 8, 1, a + 8, 1, &sum));
}

CHECK(cublas_reads_and_writes_pinned_memory) {
    float *a = pinned<float>(2), *c = pinned<float>(), one = 1;
    a[0] = 3, a[1] = 4, *c = 5;
    cublasHandle_t handle;
    OK(cublasCreate(&handle));
    OK(cublasSetStream(handle, new_stream()));
    OK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, a, 1, a + 1, 1, &one, c, 1));
    OK(cudaDeviceSynchronize());
    GIVES(*c, 17);
}

ACTION(give_cublas_a_pinned_workspace) {
    cublasHandle_t handle;
    OK(cublasCreate(&handle));
    puts(cublasGetStatusName(cublasSetWorkspace(handle, pinned<char>(1 << 20), 1 << 20)));
}

ACTION(override_tf32_between_handles) {
    cublasHandle_t handle;
    OK(cublasCreate(&handle));
    setenv("NVIDIA_TF32_OVERRIDE", "0", true);
    OK(cublasCreate(&handle));
    unsetenv("NVIDIA_TF32_OVERRIDE");
    OK(cublasCreate(&handle));
}

ACTION(name_an_error_then_choose_a_device) {
    cudaGetErrorName(cudaErrorInvalidValue);
    cudaDeviceProp gpu;
    OK(cudaGetDeviceProperties(&gpu, 0));
    puts(gpu.name);
}
