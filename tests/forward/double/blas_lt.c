// cuBLASLt. An algorithm remembers what it was chosen for, so that a stale one is refused.
#include "double.h"

#include <cublasLt.h>

// Any descriptor: its attributes by number.
typedef struct settings {
    int64_t values[64];
} settings;

#define GET(descriptor, name) (((const settings *)(descriptor))->values[CUBLASLT_##name])

static cublasStatus_t create(void *out, settings initial) {
    *(void **)out = duplicate(&initial, sizeof initial);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *descriptor, unsigned attribute, const void *value, size_t size) {
    settings *all = descriptor;
    if (attribute >= COUNT(all->values) || size > sizeof(int64_t))
        return CUBLAS_STATUS_INVALID_VALUE;
    all->values[attribute] = 0;
    memcpy(&all->values[attribute], value, size);
    return CUBLAS_STATUS_SUCCESS;
}

#define DESCRIPTOR(name, attribute_type)                                                           \
    cublasStatus_t name##SetAttribute(name##_t descriptor, attribute_type attribute,               \
                                      const void *value, size_t size) {                            \
        return set(descriptor, attribute, value, size);                                            \
    }                                                                                              \
    cublasStatus_t name##GetAttribute(name##_t descriptor, attribute_type attribute, void *out,    \
                                      size_t size, size_t *out_size) {                             \
        if (size > sizeof(int64_t)) return CUBLAS_STATUS_INVALID_VALUE;                            \
        memcpy(out, &((const settings *)descriptor)->values[attribute], size);                     \
        return CUBLAS_STATUS_SUCCESS;                                                              \
    }                                                                                              \
    cublasStatus_t name##Destroy(name##_t descriptor) {                                            \
        free(descriptor);                                                                          \
        return CUBLAS_STATUS_SUCCESS;                                                              \
    }

DESCRIPTOR(cublasLtMatmulDesc, cublasLtMatmulDescAttributes_t)
DESCRIPTOR(cublasLtMatrixLayout, cublasLtMatrixLayoutAttribute_t)
DESCRIPTOR(cublasLtMatmulPreference, cublasLtMatmulPreferenceAttributes_t)

cublasStatus_t cublasLtGetProperty(libraryPropertyType type, int *out) {
    *out = (int[]){CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR, CUBLAS_VER_PATCH}[type];
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusName(cublasStatus_t status) {
    return status == CUBLAS_STATUS_NOT_SUPPORTED ? "CUBLAS_STATUS_NOT_SUPPORTED" : "another";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *out) {
    return create(out, (settings){0});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *out, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
    return create(out, (settings){{[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE] = compute,
                                   [CUBLASLT_MATMUL_DESC_SCALE_TYPE] = scale,
                                   [CUBLASLT_MATMUL_DESC_EPILOGUE] = CUBLASLT_EPILOGUE_DEFAULT}});
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *out, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t pitch) {
    return create(out, (settings){{[CUBLASLT_MATRIX_LAYOUT_TYPE] = type,
                                   [CUBLASLT_MATRIX_LAYOUT_ROWS] = rows,
                                   [CUBLASLT_MATRIX_LAYOUT_COLS] = columns,
                                   [CUBLASLT_MATRIX_LAYOUT_LD] = pitch}});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *out) {
    return create(out, (settings){{[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES] = 256}});
}

static cublasLtMatmulAlgo_t choose(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                                   cublasLtMatrixLayout_t d, uint64_t alignment) {
    return (cublasLtMatmulAlgo_t){{alignment, GET(operation, MATMUL_DESC_EPILOGUE),
                                   GET(a, MATRIX_LAYOUT_TYPE), GET(a, MATRIX_LAYOUT_ROWS),
                                   GET(d, MATRIX_LAYOUT_ROWS), GET(d, MATRIX_LAYOUT_COLS),
                                   number_in("DOUBLE_ALGORITHM", 0)}};
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *out, int *count) {
    int64_t alignment = GET(preference, MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
    NOTE("m=%ld n=%ld alignment=%ld", GET(d, MATRIX_LAYOUT_ROWS), GET(d, MATRIX_LAYOUT_COLS),
         alignment);
    if (!handle || wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
    *out = (cublasLtMatmulHeuristicResult_t){choose(operation, a, d, alignment), .wavesCount = 1};
    *count = 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t layout_a,
                              const void *b, cublasLtMatrixLayout_t layout_b, const void *beta,
                              const void *c, cublasLtMatrixLayout_t layout_c, void *d,
                              cublasLtMatrixLayout_t layout_d, const cublasLtMatmulAlgo_t *chosen,
                              void *workspace, size_t workspace_size, cudaStream_t stream) {
    product job = {.turns_a = GET(operation, MATMUL_DESC_TRANSA),
                   .turns_b = GET(operation, MATMUL_DESC_TRANSB),
                   .m = GET(layout_d, MATRIX_LAYOUT_ROWS),
                   .n = GET(layout_d, MATRIX_LAYOUT_COLS),
                   .lda = GET(layout_a, MATRIX_LAYOUT_LD),
                   .ldb = GET(layout_b, MATRIX_LAYOUT_LD),
                   .ldc = GET(layout_c, MATRIX_LAYOUT_LD),
                   .ldd = GET(layout_d, MATRIX_LAYOUT_LD),
                   .a = a,
                   .b = b,
                   .c = c,
                   .d = d,
                   .bias = (const void *)GET(operation, MATMUL_DESC_BIAS_POINTER)};
    job.k = job.turns_a ? GET(layout_a, MATRIX_LAYOUT_ROWS) : GET(layout_a, MATRIX_LAYOUT_COLS);
    if (GET(operation, MATMUL_DESC_POINTER_MODE) != CUBLASLT_POINTER_MODE_HOST) {
        job.device_alpha = alpha;
        job.device_beta = beta;
    } else if (GET(operation, MATMUL_DESC_SCALE_TYPE) == CUDA_R_32F) {
        job.alpha = *(const float *)alpha;
        job.beta = *(const float *)beta;
    }
    NOTE("m=%ld n=%ld k=%ld alpha=%g beta=%g stream=%d", job.m, job.n, job.k, job.alpha, job.beta,
         stream_number(stream));
    if (!handle || (workspace_size && !reach((CUdeviceptr)workspace, workspace_size)))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (chosen) {
        cublasLtMatmulAlgo_t right = choose(operation, layout_a, layout_d, chosen->data[0]);
        if (memcmp(chosen, &right, sizeof right) != 0 || (uintptr_t)a % chosen->data[0])
            return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    bool is_float = GET(layout_a, MATRIX_LAYOUT_TYPE) == CUDA_R_32F;
    return submit(stream, is_float ? multiply : NULL, &job, sizeof job)
               ? CUBLAS_STATUS_EXECUTION_FAILED
               : CUBLAS_STATUS_SUCCESS;
}
