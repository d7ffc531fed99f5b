// cuSPARSE's product of a CSR matrix and a dense one. It is computed only for one column.
#include "double.h"

#include <cusparse.h>

typedef struct matrix {
    int64_t rows, columns, stored;
    const void *values, *offsets, *indices;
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
    return create(out, (matrix){rows, columns, stored, values, offsets, indices});
}

cusparseStatus_t cusparseCreateDnMat(cusparseDnMatDescr_t *out, int64_t rows, int64_t columns,
                                     int64_t pitch, void *values, cudaDataType type,
                                     cusparseOrder_t order) {
    return create(out, (matrix){rows, columns, rows * columns, .values = values});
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

static CUresult multiply_column(const void *data) {
    const matrix *a = data, *b = a + 1, *c = a + 2;
    const int *offsets = reach((CUdeviceptr)a->offsets, 1),
              *indices = reach((CUdeviceptr)a->indices, 1);
    const float *values = reach((CUdeviceptr)a->values, 1), *x = reach((CUdeviceptr)b->values, 1);
    float *y = reach((CUdeviceptr)c->values, 1);
    if (!offsets || !indices || !values || !x || !y) return CUDA_ERROR_ILLEGAL_ADDRESS;
    for (int64_t row = 0; row < a->rows; row++) {
        y[row] = 0;
        for (int i = offsets[row]; i < offsets[row + 1]; i++) y[row] += values[i] * x[indices[i]];
    }
    return CUDA_SUCCESS;
}

cusparseStatus_t cusparseSpMM(cusparseHandle_t handle, cusparseOperation_t op_a,
                              cusparseOperation_t op_b, const void *alpha,
                              cusparseConstSpMatDescr_t a, cusparseConstDnMatDescr_t b,
                              const void *beta, cusparseDnMatDescr_t c, cudaDataType compute,
                              cusparseSpMMAlg_t algorithm, void *work) {
    const matrix *sparse = (const matrix *)a, *result = (const matrix *)c;
    NOTE("m=%ld n=%ld stored=%ld alpha=%g", result->rows, result->columns, sparse->stored,
         *(const float *)alpha);
    const matrix all[] = {*sparse, *(const matrix *)b, *result};
    if (result->columns == 1) submit(NULL, multiply_column, all, sizeof all);
    return is_on_device(sparse->values) && is_on_device(result->values) && is_on_device(work)
               ? CUSPARSE_STATUS_SUCCESS
               : CUSPARSE_STATUS_INVALID_VALUE;
}

cusparseStatus_t cusparseGetProperty(libraryPropertyType which, int *out) {
    *out = (int[]){CUSPARSE_VER_MAJOR, CUSPARSE_VER_MINOR, CUSPARSE_VER_PATCH}[which];
    return CUSPARSE_STATUS_SUCCESS;
}
