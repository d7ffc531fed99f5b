// cuSPARSELt, whose header is C++. As in the real one, a struct points at those that it was made
// from. Compressing copies half of the bytes, and a product only logs what it was given.
#include "double.h"

#include <cusparse.h>

enum { BIAS_POINTER = 8, ALGORITHM = 0, ALGORITHMS = 4, FASTEST = 3, WORKSPACE_STEP = 1 << 20 };

typedef struct opaque {
    const struct opaque *self, *first, *second;
    int64_t rows, columns, bytes;
    const void *bias;
    int algorithm;
} opaque;

static cusparseStatus_t initialize(opaque *out, opaque made) {
    *out = made;
    out->self = out;
    return CUSPARSE_STATUS_SUCCESS;
}

// A struct that has been moved, destroyed or never initialised is an error.
#define CHECK(own)                                                                                 \
    if ((own)->self != (own)) return CUSPARSE_STATUS_INVALID_VALUE

static cusparseStatus_t destroy(opaque *own) {
    CHECK(own);
    own->self = NULL;
    return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseLtInit(opaque *out) {
    return initialize(out, (opaque){0});
}

cusparseStatus_t cusparseLtDenseDescriptorInit(const opaque *handle, opaque *out, int64_t rows,
                                               int64_t columns, int64_t step, uint32_t alignment,
                                               cudaDataType type, int order) {
    CHECK(handle);
    if (rows % 16 || columns % 16) return CUSPARSE_STATUS_NOT_SUPPORTED;
    const int64_t bytes = rows * columns * (int64_t)size_of_type(type);
    return initialize(out, (opaque){.rows = rows, .columns = columns, .bytes = bytes});
}

cusparseStatus_t cusparseLtStructuredDescriptorInit(const opaque *handle, opaque *out, int64_t rows,
                                                    int64_t columns, int64_t step,
                                                    uint32_t alignment, cudaDataType type,
                                                    int order, int sparsity) {
    return cusparseLtDenseDescriptorInit(handle, out, rows, columns, step, alignment, type, order);
}

cusparseStatus_t cusparseLtMatmulDescriptorInit(const opaque *handle, opaque *out, int form_a,
                                                int form_b, const opaque *a, const opaque *b,
                                                const opaque *c, const opaque *d, int type) {
    return initialize(out, (opaque){.first = a, .second = d});
}

cusparseStatus_t cusparseLtMatmulAlgSelectionInit(const opaque *handle, opaque *out,
                                                  const opaque *operation, int algorithm) {
    CHECK(operation);
    return initialize(out, (opaque){0});
}

cusparseStatus_t cusparseLtMatmulPlanInit(const opaque *handle, opaque *out,
                                          const opaque *operation, const opaque *selection) {
    return initialize(out, (opaque){.first = operation, .second = selection});
}

cusparseStatus_t cusparseLtMatDescriptorDestroy(opaque *own) {
    return destroy(own);
}

cusparseStatus_t cusparseLtMatmulAlgSelectionDestroy(opaque *own) {
    return destroy(own);
}

cusparseStatus_t cusparseLtMatmulPlanDestroy(opaque *own) {
    return destroy(own);
}

cusparseStatus_t cusparseLtMatmulDescSetAttribute(const opaque *handle, opaque *operation,
                                                  int which, const void *value, size_t size) {
    CHECK(operation);
    if (which == BIAS_POINTER) memcpy(&operation->bias, value, sizeof operation->bias);
    return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseLtMatmulAlgSetAttribute(const opaque *handle, opaque *selection, int which,
                                                 const int *value, size_t size) {
    if (which == ALGORITHM && *value >= ALGORITHMS) return CUSPARSE_STATUS_INVALID_VALUE;
    if (which == ALGORITHM) selection->algorithm = *value;
    return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseLtMatmulAlgGetAttribute(const opaque *handle, const opaque *selection,
                                                 int which, int *out, size_t size) {
    *out = which == ALGORITHM ? selection->algorithm : 1;
    return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseLtMatmulGetWorkspace(const opaque *handle, const opaque *plan,
                                              size_t *out) {
    CHECK(plan);
    NOTE("algorithm=%d", plan->second->algorithm);
    *out = (size_t)WORKSPACE_STEP * plan->second->algorithm;
    return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseLtMatmul(const opaque *handle, const opaque *plan, const float *alpha,
                                  const void *a, const void *b, const float *beta, const void *c,
                                  void *d, void *workspace, CUstream *streams, int count) {
    CHECK(plan);
    const opaque *operation = plan->first, *sparse = operation->first, *result = operation->second;
    CHECK(operation);
    CHECK(sparse);
    CHECK(result);
    NOTE("m=%ld n=%ld k=%ld alpha=%g bias=%d algorithm=%d stream=%d", result->rows, result->columns,
         sparse->columns, is_on_device(alpha) ? -1 : *alpha, is_on_device(operation->bias),
         plan->second->algorithm, stream_number(streams[0]));
    return reach((CUdeviceptr)d, result->bytes) ? CUSPARSE_STATUS_SUCCESS
                                                : CUSPARSE_STATUS_EXECUTION_FAILED;
}

cusparseStatus_t cusparseLtMatmulSearch(const opaque *handle, opaque *plan, const float *alpha,
                                        const void *a, const void *b, const float *beta,
                                        const void *c, void *d, void *workspace, CUstream *streams,
                                        int count) {
    ((opaque *)plan->second)->algorithm = FASTEST;
    return cusparseLtMatmul(handle, plan, alpha, a, b, beta, c, d, workspace, streams, count);
}

cusparseStatus_t cusparseLtSpMMACompressedSize2(const opaque *handle, const opaque *matrix,
                                                size_t *out, size_t *out_scratch) {
    CHECK(matrix);
    *out = matrix->bytes * 9 / 16;
    *out_scratch = 256;
    return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseLtSpMMACompress2(const opaque *handle, const opaque *matrix, int is_first,
                                          int form, CUdeviceptr from, CUdeviceptr to, void *scratch,
                                          CUstream stream) {
    CHECK(matrix);
    return cuMemcpyDtoDAsync(to, from, matrix->bytes / 2, stream) ? CUSPARSE_STATUS_EXECUTION_FAILED
                                                                  : CUSPARSE_STATUS_SUCCESS;
}
