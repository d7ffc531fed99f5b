// cuBLAS. Only float32 products are computed.
#include "double.h"

#include <cublas_v2.h>

struct cublasContext {
    CUstream stream;
    cublasMath_t math;
    cublasPointerMode_t pointers;
    size_t workspace;
};

static float *matrix(const void *address, int64_t rows, int64_t columns, int64_t pitch) {
    return reach((CUdeviceptr)address, ((columns - 1) * pitch + rows) * sizeof(float));
}

CUresult multiply(const void *data) {
    const product *p = data;
    const float *alpha = p->device_alpha ? matrix(p->device_alpha, 1, 1, 1) : &p->alpha;
    const float *beta = p->device_beta ? matrix(p->device_beta, 1, 1, 1) : &p->beta;
    const float *a = matrix(p->a, p->turns_a ? p->k : p->m, p->turns_a ? p->m : p->k, p->lda);
    const float *b = matrix(p->b, p->turns_b ? p->n : p->k, p->turns_b ? p->k : p->n, p->ldb);
    const float *c = matrix(p->c, p->m, p->n, p->ldc), *bias = matrix(p->bias, p->m, 1, 1);
    float *d = matrix(p->d, p->m, p->n, p->ldd);
    if (!alpha || !beta || !a || !b || !d || (*beta && !c) || (p->bias && !bias))
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    for (int64_t j = 0; j < p->n; j++)
        for (int64_t i = 0; i < p->m; i++) {
            float sum = 0;
            for (int64_t l = 0; l < p->k; l++)
                sum += a[p->turns_a ? l + i * p->lda : i + l * p->lda] *
                       b[p->turns_b ? j + l * p->ldb : l + j * p->ldb];
            d[i + j * p->ldd] =
                *alpha * sum + (*beta ? *beta * c[i + j * p->ldc] : 0) + (bias ? bias[i] : 0);
        }
    return CUDA_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *out) {
    if (check_context()) return CUBLAS_STATUS_NOT_INITIALIZED;
    const char *tf32 = getenv("NVIDIA_TF32_OVERRIDE");
    NOTE("tf32=%s", tf32 ? tf32 : "unset");
    *out = zeroed(sizeof **out);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    drain(current);
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

// As documented, this goes back to the default workspace.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    handle->workspace = 0;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t size) {
    if (size && !reach((CUdeviceptr)workspace, size)) return CUBLAS_STATUS_INVALID_VALUE;
    handle->workspace = size;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    handle->math = mode;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
    handle->pointers = mode;
    return CUBLAS_STATUS_SUCCESS;
}

static double scalar(cublasHandle_t handle, const void *value, cublasComputeType_t compute) {
    if (handle->pointers == CUBLAS_POINTER_MODE_DEVICE || compute == CUBLAS_COMPUTE_16F) return 0;
    return compute == CUBLAS_COMPUTE_64F ? *(const double *)value : *(const float *)value;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k,
                                          const void *alpha, const void *a, cudaDataType type_a,
                                          int lda, long long stride_a, const void *b,
                                          cudaDataType type_b, int ldb, long long stride_b,
                                          const void *beta, void *c, cudaDataType type_c, int ldc,
                                          long long stride_c, int batch,
                                          cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    double host_alpha = scalar(handle, alpha, compute), host_beta = scalar(handle, beta, compute);
    note("gemm", "m=%d n=%d k=%d batch=%d type=%d alpha=%g beta=%g math=%d workspace=%zu stream=%d",
         m, n, k, batch, type_a, host_alpha, host_beta, handle->math, handle->workspace,
         stream_number(handle->stream));
    if (m < 0 || n < 0 || k < 0 || ldc < m) return CUBLAS_STATUS_INVALID_VALUE;
    product job = {op_a, op_b, m, n, k, lda, ldb, ldc, ldc, host_alpha, .beta = host_beta};
    if (handle->pointers == CUBLAS_POINTER_MODE_DEVICE) {
        job.device_alpha = alpha;
        job.device_beta = beta;
    }
    for (int i = 0; i < batch; i++) {
        job.a = (const char *)a + i * stride_a * size_of_type(type_a);
        job.b = (const char *)b + i * stride_b * size_of_type(type_b);
        job.c = job.d = (const char *)c + i * stride_c * size_of_type(type_c);
        if (submit(handle->stream, type_a == CUDA_R_32F ? multiply : NULL, &job, sizeof job))
            return CUBLAS_STATUS_EXECUTION_FAILED;
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void *alpha, const void *a,
                            cudaDataType type_a, int lda, const void *b, cudaDataType type_b,
                            int ldb, const void *beta, void *c, cudaDataType type_c, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, type_a, lda, 0, b,
                                      type_b, ldb, 0, beta, c, type_c, ldc, 0, 1, compute,
                                      algorithm);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t op_a,
                                         cublasOperation_t op_b, int m, int n, int k,
                                         const float *alpha, const float *a, int lda,
                                         long long stride_a, const float *b, int ldb,
                                         long long stride_b, const float *beta, float *c, int ldc,
                                         long long stride_c, int batch) {
    return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, CUDA_R_32F, lda,
                                      stride_a, b, CUDA_R_32F, ldb, stride_b, beta, c, CUDA_R_32F,
                                      ldc, stride_c, batch, CUBLAS_COMPUTE_32F,
                                      CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           int m, int n, int k, const float *alpha, const float *a, int lda,
                           const float *b, int ldb, const float *beta, float *c, int ldc) {
    return cublasSgemmStridedBatched(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta,
                                     c, ldc, 0, 1);
}

cublasStatus_t cublasDgemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           int m, int n, int k, const double *alpha, const double *a, int lda,
                           const double *b, int ldb, const double *beta, double *c, int ldc) {
    return cublasGemmEx(handle, op_a, op_b, m, n, k, alpha, a, CUDA_R_64F, lda, b, CUDA_R_64F, ldb,
                        beta, c, CUDA_R_64F, ldc, CUBLAS_COMPUTE_64F, CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasSdot(cublasHandle_t handle, int n, const float *x, int x_step, const float *y,
                          int y_step, float *out) {
    product job = {.m = 1, .n = 1, .k = n, x_step, n, 1, 1, .alpha = 1, .a = x, .b = y, .d = out};
    if (y_step != 1) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (handle->pointers == CUBLAS_POINTER_MODE_DEVICE)
        return submit(handle->stream, multiply, &job, sizeof job) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                                  : CUBLAS_STATUS_SUCCESS;
    static void *staged;
    if (!staged) cuMemHostAlloc(&staged, sizeof *out, 0);
    job.d = staged;
    if (submit(handle->stream, multiply, &job, sizeof job) || cuStreamSynchronize(handle->stream))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    *out = *(float *)staged;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasStrsm(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill,
                           cublasOperation_t op, cublasDiagType_t diagonal, int m, int n,
                           const float *alpha, const float *a, int lda, float *b, int ldb) {
    note("trsm", "m=%d n=%d alpha=%g", m, n, scalar(handle, alpha, CUBLAS_COMPUTE_32F));
    return is_on_device(a) && is_on_device(b) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasSgetrfBatched(cublasHandle_t handle, int n, float *const matrices[], int lda,
                                   int *pivots, int *infos, int batch) {
    NOTE("n=%d batch=%d", n, batch);
    return is_on_device(matrices) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasGetVersion(cublasHandle_t handle, int *out) {
    *out = CUBLAS_VERSION;
    return CUBLAS_STATUS_SUCCESS;
}
