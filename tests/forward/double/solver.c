// cuSOLVER's LU, QR and symmetric eigenvalues, which always report success in `info`.
#include "double.h"

#include <cusolverDn.h>

enum { DEVICE_WORK = 1024, HOST_WORK = 96 };

struct cusolverDnContext {
    CUstream stream;
};

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t *out) {
    *out = zeroed(sizeof **out);
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnCreateParams(cusolverDnParams_t *out) {
    *out = zeroed(1);
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDestroyParams(cusolverDnParams_t parameters) {
    free(parameters);
    return CUSOLVER_STATUS_SUCCESS;
}

static cusolverStatus_t factor(const char *function, cusolverDnHandle_t handle, int64_t m,
                               int64_t n, const void *a, const void *work, int *info) {
    note(function, "m=%ld n=%ld", m, n);
    if (!is_on_device(a) || !is_on_device(work) ||
        cuMemsetD32Async((CUdeviceptr)info, 0, 1, handle->stream))
        return CUSOLVER_STATUS_INVALID_VALUE;
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSgetrf_bufferSize(cusolverDnHandle_t handle, int m, int n, float *a,
                                             int lda, int *out) {
    *out = DEVICE_WORK;
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSgetrf(cusolverDnHandle_t handle, int m, int n, float *a, int lda,
                                  float *work, int *pivots, int *info) {
    return factor(__func__, handle, m, n, a, work, info);
}

cusolverStatus_t cusolverDnSgetrs(cusolverDnHandle_t handle, cublasOperation_t op, int n, int sides,
                                  const float *a, int lda, const int *pivots, float *b, int ldb,
                                  int *info) {
    return factor(__func__, handle, n, sides, a, b, info);
}

cusolverStatus_t cusolverDnSorgqr_bufferSize(cusolverDnHandle_t handle, int m, int n, int k,
                                             const float *a, int lda, const float *tau, int *out) {
    *out = DEVICE_WORK;
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSorgqr(cusolverDnHandle_t handle, int m, int n, int k, float *a, int lda,
                                  const float *tau, float *work, int work_size, int *info) {
    return factor(__func__, handle, m, n, a, work, info);
}

cusolverStatus_t cusolverDnXgeqrf_bufferSize(cusolverDnHandle_t handle,
                                             cusolverDnParams_t parameters, int64_t m, int64_t n,
                                             cudaDataType type, const void *a, int64_t lda,
                                             cudaDataType tau_type, const void *tau,
                                             cudaDataType compute, size_t *device, size_t *host) {
    *device = DEVICE_WORK;
    *host = HOST_WORK;
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXgeqrf(cusolverDnHandle_t handle, cusolverDnParams_t parameters,
                                  int64_t m, int64_t n, cudaDataType type, void *a, int64_t lda,
                                  cudaDataType tau_type, void *tau, cudaDataType compute,
                                  void *work, size_t work_size, void *host, size_t host_size,
                                  int *info) {
    if (host_size < HOST_WORK) return CUSOLVER_STATUS_INVALID_VALUE;
    memset(host, 0, host_size); // It must be the worker's own memory.
    return factor(__func__, handle, m, n, a, work, info);
}

cusolverStatus_t cusolverDnCreateSyevjInfo(syevjInfo_t *out) {
    *out = zeroed(1);
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDestroySyevjInfo(syevjInfo_t parameters) {
    free(parameters);
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSsyevj_bufferSize(cusolverDnHandle_t handle, cusolverEigMode_t job,
                                             cublasFillMode_t half, int n, const float *a, int lda,
                                             const float *values, int *out,
                                             syevjInfo_t parameters) {
    *out = DEVICE_WORK;
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSsyevj(cusolverDnHandle_t handle, cusolverEigMode_t job,
                                  cublasFillMode_t half, int n, float *a, int lda, float *values,
                                  float *work, int work_size, int *info, syevjInfo_t parameters) {
    return factor(__func__, handle, n, n, a, work, info);
}

cusolverStatus_t cusolverDnXsyevBatched_bufferSize(cusolverDnHandle_t handle,
                                                   cusolverDnParams_t parameters,
                                                   cusolverEigMode_t job, cublasFillMode_t half,
                                                   int64_t n, cudaDataType type, const void *a,
                                                   int64_t lda, cudaDataType value_type,
                                                   const void *values, cudaDataType compute,
                                                   size_t *out, size_t *out_host, int64_t batch) {
    *out = DEVICE_WORK;
    *out_host = HOST_WORK;
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXsyevBatched(cusolverDnHandle_t handle, cusolverDnParams_t parameters,
                                        cusolverEigMode_t job, cublasFillMode_t half, int64_t n,
                                        cudaDataType type, void *a, int64_t lda,
                                        cudaDataType value_type, void *values, cudaDataType compute,
                                        void *work, size_t work_size, void *host, size_t host_size,
                                        int *info, int64_t batch) {
    return factor(__func__, handle, n, n, a, work, info);
}
