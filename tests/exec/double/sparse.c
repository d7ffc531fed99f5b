// cuSPARSE's product of a CSR matrix and a dense one.
#include "double.h"

#include <cusparse.h>

typedef struct matrix {
    int64_t rows, columns, stored;
    const void *values;
} matrix;

static cusparseStatus_t create(void *out, matrix shape) {
    *(void **)out = duplicate(&shape, sizeof shape);
    return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseCreate(cusparseHandle_t *out) {
    return create(out, (matrix){0});
}

cusparseStatus_t cusparseSetStream(cusparseHandle_t handle, cudaStream_t stream) {
    return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSetPointerMode(cusparseHandle_t handle, cusparsePointerMode_t mode) {
    return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseCreateCsr(cusparseSpMatDescr_t *out, int64_t rows, int64_t columns,
                                   int64_t stored, void *offsets, void *indices, void *values,
                                   cusparseIndexType_t offset_type, cusparseIndexType_t index_type,
                                   cusparseIndexBase_t base, cudaDataType type) {
    return create(out, (matrix){rows, columns, stored, values});
}

cusparseStatus_t cusparseCreateDnMat(cusparseDnMatDescr_t *out, int64_t rows, int64_t columns,
                                     int64_t pitch, void *values, cudaDataType type,
                                     cusparseOrder_t order) {
    return create(out, (matrix){rows, columns, rows * columns, values});
}

cusparseStatus_t cusparseDestroySpMat(cusparseConstSpMatDescr_t descriptor) {
    free((void *)descriptor);
    return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseDestroyDnMat(cusparseConstDnMatDescr_t descriptor) {
    free((void *)descriptor);
    return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSpMM_bufferSize(cusparseHandle_t handle, cusparseOperation_t op_a,
                                         cusparseOperation_t op_b, const void *alpha,
                                         cusparseConstSpMatDescr_t a, cusparseConstDnMatDescr_t b,
                                         const void *beta, cusparseDnMatDescr_t c,
                                         cudaDataType compute, cusparseSpMMAlg_t algorithm,
                                         size_t *out) {
    *out = 512;
    return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSpMM(cusparseHandle_t handle, cusparseOperation_t op_a,
                              cusparseOperation_t op_b, const void *alpha,
                              cusparseConstSpMatDescr_t a, cusparseConstDnMatDescr_t b,
                              const void *beta, cusparseDnMatDescr_t c, cudaDataType compute,
                              cusparseSpMMAlg_t algorithm, void *work) {
    const matrix *sparse = (const matrix *)a, *result = (const matrix *)c;
    NOTE("m=%ld n=%ld stored=%ld alpha=%g", result->rows, result->columns, sparse->stored,
         *(const float *)alpha);
    return is_on_device(sparse->values) && is_on_device(result->values) && is_on_device(work)
               ? CUSPARSE_STATUS_SUCCESS
               : CUSPARSE_STATUS_INVALID_VALUE;
}
