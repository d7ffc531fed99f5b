// Pinned memory, wherever a library takes an address on the GPU.
#include "checks.cuh"
#include "kernels.cuh"

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cudnn.h>
#include <cufftXt.h>
#include <cusparse.h>
#include <initializer_list>

static float *uploaded(std::initializer_list<float> values) {
    float *far = on_device<float>(values.size());
    OK(cudaMemcpy(far, values.begin(), values.size() * sizeof(float), cudaMemcpyHostToDevice));
    return far;
}

// ---- cuBLAS ----

static cublasHandle_t new_blas(cudaStream_t stream, cublasPointerMode_t mode) {
    cublasHandle_t handle;
    OK(cublasCreate(&handle) || cublasSetStream(handle, stream));
    OK(cublasSetPointerMode(handle, mode));
    return handle;
}

// The sum of the squares of x is then alpha, in a product that also reads a pinned beta.
static void dot_then_scale(cublasHandle_t handle, float *x, float *numbers) {
    OK(cublasSdot(handle, 2, x, 1, x, 1, numbers));
    OK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, numbers, x, 1, x + 1, 1, numbers + 1,
                   x + 2, 1));
}

CHECK(cublas_takes_pinned_numbers_in_either_pointer_mode) {
    float *numbers = pinned<float>(5 << 20) + (5 << 20) - 2; // The end of a large block.
    cudaStream_t stream = new_stream();
    for (auto mode : {CUBLAS_POINTER_MODE_DEVICE, CUBLAS_POINTER_MODE_HOST}) {
        float *x = uploaded({2, 3, 10});
        numbers[0] = -1, numbers[1] = 5;
        dot_then_scale(new_blas(stream, mode), x, numbers);
        OK(cudaStreamSynchronize(stream));
        REQUIRE(numbers[0] == 13 && numbers[1] == 5);
        GIVES(fetch(x + 2), 13 * 6 + 50);
    }
}

CHECK(a_graph_passes_cublas_its_pinned_numbers_at_each_launch) {
    float *numbers = pinned<float>(2), *x = uploaded({2, 3, 0});
    cudaStream_t stream = new_stream();
    cublasHandle_t handle = new_blas(stream, CUBLAS_POINTER_MODE_DEVICE);
    OK(cublasSetWorkspace(handle, on_device<char>(4 << 20), 4 << 20));
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    dot_then_scale(handle, x, numbers);
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    for (float beta : {0, 2}) {
        numbers[0] = -1, numbers[1] = beta;
        OK(cudaGraphLaunch(executable, stream) || cudaStreamSynchronize(stream));
        GIVES(numbers[0], 13);
        GIVES(fetch(x + 2), 78 + beta * 78);
    }
}

// ---- cuBLASLt ----

// d = alpha a a + beta d, of matrices that are 4 by 4.
struct lt_product {
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layout;
    float *a = uploaded({2, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2}),
          *d = on_device<float>(16);

    lt_product() {
        OK(cublasLtCreate(&handle));
        OK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
        OK(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 4, 4, 4));
    }
    template <class T> void set(cublasLtMatmulDescAttributes_t which, T value) {
        OK(cublasLtMatmulDescSetAttribute(operation, which, &value, sizeof value));
    }
    void run(const float *alpha, const float *beta, const cublasLtMatmulAlgo_t *chosen = nullptr) {
        OK(cublasLtMatmul(handle, operation, alpha, a, layout, a, layout, beta, d, layout, d,
                          layout, chosen, nullptr, 0, nullptr));
    }
};

CHECK(cublaslt_takes_pinned_scalars_in_device_mode) {
    lt_product product;
    float *numbers = pinned<float>(2);
    numbers[0] = 3, numbers[1] = 1;
    product.set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
    for (int i = 0; i < 2; i++) product.run(numbers, numbers + 1);
    GIVES(fetch(product.d), 24);
}

CHECK(cublaslt_reads_a_pinned_bias_at_each_product) {
    lt_product product;
    float one = 1, zero = 0, *found;
    product.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    for (int block = 0; block < 20; block++) {
        float *bias = pinned<float>(4 + block);
        product.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
        for (float value : {10, 20}) {
            *bias = value;
            product.run(&one, &zero);
            GIVES(fetch(product.d), 4 + value);
        }
        OK(cublasLtMatmulDescGetAttribute(product.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                          &found, sizeof found, nullptr));
        REQUIRE(found == bias);
        OK(cudaFreeHost(bias));
    }
    OK(cublasLtMatmulDescDestroy(product.operation));
}

CHECK(cublaslt_runs_the_algorithm_that_it_chose) {
    lt_product product;
    float one = 1, zero = 0;
    cublasLtMatmulPreference_t wishes;
    cublasLtMatmulHeuristicResult_t found;
    int count;
    auto layout = product.layout;
    OK(cublasLtMatmulPreferenceCreate(&wishes));
    OK(cublasLtMatmulAlgoGetHeuristic(product.handle, product.operation, layout, layout, layout,
                                      layout, wishes, 1, &found, &count));
    product.run(&one, &zero, &found.algo);
    GIVES(fetch(product.d), 4);
}

// One descriptor is set again and again, and its scalars move.
ACTION(repeat_a_product) {
    lt_product product;
    const int steps = atoi(getenv("STEPS"));
    float *numbers = on_device<float>(64 * steps);
    for (int step = 0; step < steps; step++) {
        float *own = numbers + 64 * step;
        product.set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
        product.set(CUBLASLT_MATMUL_DESC_TRANSA, cublasOperation_t(step % 2));
        product.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, own);
        product.run(own, own + 1);
    }
}

static void ask_within(const lt_product &product, size_t limit) {
    cublasLtMatmulPreference_t wishes;
    cublasLtMatmulHeuristicResult_t found;
    int count;
    OK(cublasLtMatmulPreferenceCreate(&wishes));
    OK(cublasLtMatmulPreferenceSetAttribute(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                            &limit, sizeof limit));
    auto layout = product.layout;
    OK(cublasLtMatmulAlgoGetHeuristic(product.handle, product.operation, layout, layout, layout,
                                      layout, wishes, 1, &found, &count));
}

ACTION(ask_for_a_heuristic) {
    lt_product product;
    ask_within(product, 1 << 20);
}

// Two limits of the workspace, each of which would pass for an address on the GPU.
ACTION(ask_for_heuristics) {
    lt_product product;
    char *far = on_device<char>(1024);
    for (char *limit : {far, far + 512, far}) ask_within(product, (size_t)limit);
}

// ---- cuFFT ----

CHECK(cufft_transforms_pinned_memory_in_its_plans_stream) {
    float *in = pinned<float>(8), *out = pinned<float>(8);
    long long length = 1;
    size_t work;
    cufftHandle plan;
    cudaStream_t stream = new_stream();
    OK(cufftCreate(&plan) || cufftSetAutoAllocation(plan, false));
    OK(cufftXtMakePlanMany(plan, 1, &length, nullptr, 1, 1, CUDA_C_32F, nullptr, 1, 1, CUDA_C_32F,
                           4, &work, CUDA_C_32F));
    OK(cufftSetStream(plan, stream) || cufftSetWorkArea(plan, on_device<char>(work + 1)));
    in[7] = 9;
    nap<<<1, 1, 0, stream>>>(50);
    OK(cufftXtExec(plan, in, out, CUFFT_FORWARD) || cudaStreamSynchronize(stream));
    GIVES(out[7], 9);
}

// ---- cuSPARSE ----

CHECK(cusparse_multiplies_pinned_matrices) {
    int *indices = pinned<int>(5); // The rows' starts, then the columns, of a diagonal.
    float *values = pinned<float>(2), *dense = pinned<float>(4), one = 1, zero = 0;
    indices[1] = 1, indices[2] = 2, indices[4] = 1;
    cusparseHandle_t handle;
    cusparseSpMatDescr_t a;
    cusparseDnMatDescr_t b, c;
    OK(cusparseCreate(&handle));
    OK(cusparseCreateCsr(&a, 2, 2, 2, indices, indices + 3, values, CUSPARSE_INDEX_32I,
                         CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F));
    OK(cusparseCreateDnMat(&b, 2, 1, 2, dense, CUDA_R_32F, CUSPARSE_ORDER_COL));
    OK(cusparseCreateDnMat(&c, 2, 1, 2, dense + 2, CUDA_R_32F, CUSPARSE_ORDER_COL));
    values[0] = 2, values[1] = 3, dense[0] = 5, dense[1] = 7;
    const auto plain = CUSPARSE_OPERATION_NON_TRANSPOSE;
    OK(cusparseSpMM(handle, plain, plain, &one, a, b, &zero, c, CUDA_R_32F,
                    CUSPARSE_SPMM_ALG_DEFAULT, on_device<char>(1 << 20)));
    OK(cudaDeviceSynchronize());
    REQUIRE(dense[2] == 10 && dense[3] == 21);
    OK(cusparseDestroySpMat(a) || cusparseDestroyDnMat(b) || cusparseDestroyDnMat(c));
}

// ---- cuDNN ----

struct backend {
    cudnnBackendDescriptor_t own;

    explicit backend(cudnnBackendDescriptorType_t type) {
        OK(cudnnBackendCreateDescriptor(type, &own));
    }
    template <class T>
    backend &set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                 std::initializer_list<T> values) {
        OK(cudnnBackendSetAttribute(own, name, type, values.size(), values.begin()));
        return *this;
    }
    backend &link(cudnnBackendAttributeName_t name, cudnnBackendDescriptor_t part) {
        return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {part});
    }
    cudnnBackendDescriptor_t finish() {
        OK(cudnnBackendFinalize(own));
        return own;
    }
};

static cudnnBackendDescriptor_t new_tensor(int64_t id, int64_t count, bool is_by_value) {
    return backend(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, {CUDNN_DATA_FLOAT})
        .set<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, {1, count, 1, 1})
        .set<int64_t>(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, {count, 1, count, count})
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, {id})
        .set<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, {16})
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, {is_by_value})
        .finish();
}

static cudnnBackendDescriptor_t first_plan(cudnnHandle_t handle, cudnnBackendDescriptor_t node) {
    auto graph = backend(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                     .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, {handle})
                     .link(CUDNN_ATTR_OPERATIONGRAPH_OPS, node)
                     .finish();
    auto heuristic = backend(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                         .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                         .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, {CUDNN_HEUR_MODE_A})
                         .finish();
    cudnnBackendDescriptor_t engines[8];
    int64_t count;
    for (auto &engine : engines) engine = backend(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).own;
    OK(cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                CUDNN_TYPE_BACKEND_DESCRIPTOR, 8, &count, engines));
    for (int i = 0;; i++) {
        REQUIRE(i < count);
        backend plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, {handle});
        plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engines[i]);
        if (!cudnnBackendFinalize(plan.own)) return plan.own;
    }
}

CHECK(cudnn_takes_pinned_tensors_by_address_and_by_value) {
    float *x = pinned<float>(64), *y = pinned<float>(64), *factor = pinned<float>();
    cudnnHandle_t handle;
    OK(cudnnCreate(&handle));
    auto multiply =
        backend(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
            .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, {CUDNN_POINTWISE_MUL})
            .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, {CUDNN_DATA_FLOAT})
            .finish();
    auto plan =
        first_plan(handle, backend(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                               .link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, multiply)
                               .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, new_tensor(1, 64, false))
                               .link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, new_tensor(2, 1, true))
                               .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, new_tensor(3, 64, false))
                               .finish());
    auto pack =
        backend(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
            .set<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, {1, 2, 3})
            .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, {x, factor, y})
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {on_device<char>(1 << 20)})
            .finish();
    for (float value : {2, 3}) {
        x[63] = value, *factor = 10 * value;
        OK(cudnnBackendExecute(handle, plan, pack) || cudaDeviceSynchronize());
        GIVES(y[63], 10 * value * value);
    }
    OK(cudnnBackendDestroyDescriptor(pack));
}
