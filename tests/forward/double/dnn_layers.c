// cuDNN's older API, for recurrent layers and batch normalisation.
#include "double.h"

#include <cudnn.h>

enum { SPACE = 8192 };

struct cudnnTensorStruct {
    cudnnDataType_t type;
    int rank, sizes[CUDNN_DIM_MAX], strides[CUDNN_DIM_MAX];
};

struct cudnnDropoutStruct {
    float rate;
};

struct cudnnRNNStruct {
    cudnnDataType_t type;
    int gates, inputs, hidden, layers, directions;
    float dropout;
};

struct cudnnRNNDataStruct {
    int steps, batch, width, last_length;
};

#define DESCRIPTOR(name)                                                                           \
    cudnnStatus_t cudnnCreate##name##Descriptor(cudnn##name##Descriptor_t *out) {                  \
        *out = zeroed(sizeof **out);                                                               \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }                                                                                              \
    cudnnStatus_t cudnnDestroy##name##Descriptor(cudnn##name##Descriptor_t descriptor) {           \
        free(descriptor);                                                                          \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }

DESCRIPTOR(Tensor)
DESCRIPTOR(Dropout)
DESCRIPTOR(RNN)
DESCRIPTOR(RNNData)

static cudnnStatus_t require(bool truth) {
    return truth ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

static cudnnStatus_t give_space(size_t *out) {
    *out = SPACE;
    return CUDNN_STATUS_SUCCESS;
}

static bool is_space(const void *address, size_t size) {
    return size >= SPACE && reach((CUdeviceptr)address, size);
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int rank, const int sizes[], const int strides[]) {
    if (rank < 1 || rank > CUDNN_DIM_MAX) return CUDNN_STATUS_BAD_PARAM;
    *tensor = (struct cudnnTensorStruct){type, .rank = rank};
    memcpy(tensor->sizes, sizes, rank * sizeof(int));
    memcpy(tensor->strides, strides, rank * sizeof(int));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, int wanted,
                                         cudnnDataType_t *type, int *rank, int sizes[],
                                         int strides[]) {
    *type = tensor->type;
    *rank = tensor->rank;
    for (int i = 0; i < wanted && i < tensor->rank; i++) {
        sizes[i] = tensor->sizes[i];
        strides[i] = tensor->strides[i];
    }
    return CUDNN_STATUS_SUCCESS;
}

// ---- Recurrent layers ----

cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t handle, size_t *out) {
    return give_space(out);
}

cudnnStatus_t cudnnRestoreDropoutDescriptor(cudnnDropoutDescriptor_t dropout, cudnnHandle_t handle,
                                            float rate, void *states, size_t size,
                                            unsigned long long seed) {
    dropout->rate = rate;
    return require(!states || is_space(states, size));
}

// With states, the real one seeds them anew, so each call counts.
cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t dropout, cudnnHandle_t handle,
                                        float rate, void *states, size_t size,
                                        unsigned long long seed) {
    if (states) NOTE("rate=%g", rate);
    return cudnnRestoreDropoutDescriptor(dropout, handle, rate, states, size, seed);
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t rnn, cudnnRNNAlgo_t algorithm,
                                       cudnnRNNMode_t cell, cudnnRNNBiasMode_t bias,
                                       cudnnDirectionMode_t direction, cudnnRNNInputMode_t input,
                                       cudnnDataType_t type, cudnnDataType_t precision,
                                       cudnnMathType_t math, int32_t inputs, int32_t hidden,
                                       int32_t projected, int32_t layers,
                                       cudnnDropoutDescriptor_t dropout, uint32_t flags) {
    int gates = cell == CUDNN_LSTM ? 4 : cell == CUDNN_GRU ? 3 : 1;
    *rnn = (struct cudnnRNNStruct){type,
                                   gates,
                                   inputs,
                                   hidden,
                                   layers,
                                   direction == CUDNN_BIDIRECTIONAL ? 2 : 1,
                                   dropout ? dropout->rate : 0};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t data, cudnnDataType_t type,
                                        cudnnRNNDataLayout_t layout, int steps, int batch,
                                        int width, const int lengths[], void *padding) {
    *data = (struct cudnnRNNDataStruct){steps, batch, width, lengths[batch - 1]};
    return CUDNN_STATUS_SUCCESS;
}

static size_t weight_size(cudnnRNNDescriptor_t rnn) {
    return rnn->type == CUDNN_DATA_DOUBLE ? 8 : rnn->type == CUDNN_DATA_FLOAT ? 4 : 2;
}

// Matrices are numbered through all layers, each with those of its inputs and then of its state.
static int columns(cudnnRNNDescriptor_t rnn, int matrix) {
    if (matrix / rnn->gates % 2) return rnn->hidden;
    return matrix < 2 * rnn->gates * rnn->directions ? rnn->inputs : rnn->hidden * rnn->directions;
}

static size_t matrix_offset(cudnnRNNDescriptor_t rnn, int matrix) {
    size_t offset = 0;
    for (int i = 0; i < matrix; i++) offset += weight_size(rnn) * rnn->hidden * columns(rnn, i);
    return offset;
}

// The biases follow all the matrices.
static size_t bias_offset(cudnnRNNDescriptor_t rnn, int matrix) {
    return matrix_offset(rnn, 2 * rnn->gates * rnn->directions * rnn->layers) +
           weight_size(rnn) * rnn->hidden * matrix;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                         size_t *out) {
    *out = bias_offset(rnn, 2 * rnn->gates * rnn->directions * rnn->layers);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, int32_t layer,
                                      size_t size, const void *weights, int32_t index,
                                      cudnnTensorDescriptor_t matrix, void **out_matrix,
                                      cudnnTensorDescriptor_t bias, void **out_bias) {
    int number = 2 * rnn->gates * layer + index, width = columns(rnn, number), rows = rnn->hidden;
    if (matrix)
        *matrix =
            (struct cudnnTensorStruct){rnn->type, 3, {1, rows, width}, {rows * width, width, 1}};
    if (bias) *bias = (struct cudnnTensorStruct){rnn->type, 3, {1, rows, 1}, {rows, 1, 1}};
    if (out_matrix) *out_matrix = (char *)weights + matrix_offset(rnn, number);
    if (out_bias) *out_bias = (char *)weights + bias_offset(rnn, number);
    return require(weights && index < 2 * rnn->gates);
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                        cudnnForwardMode_t mode, cudnnRNNDataDescriptor_t x,
                                        size_t *work, size_t *reserve) {
    if (reserve) *reserve = mode == CUDNN_FWD_MODE_TRAINING ? SPACE : 0;
    return give_space(work);
}

static cudnnStatus_t run_rnn(const char *function, cudnnRNNDescriptor_t rnn,
                             cudnnRNNDataDescriptor_t x, cudnnRNNDataDescriptor_t y,
                             cudnnTensorDescriptor_t state, bool has_memory) {
    note(function, "inputs=%d hidden=%d layers=%d dropout=%g steps=%d batch=%d last_length=%d",
         rnn->inputs, rnn->hidden, rnn->layers, rnn->dropout, x->steps, x->batch, x->last_length);
    return require(has_memory && x->width == rnn->inputs && state->sizes[2] == rnn->hidden &&
                   y->width == rnn->hidden * rnn->directions);
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                              cudnnForwardMode_t mode, const int32_t lengths[],
                              cudnnRNNDataDescriptor_t x_shape, const void *x,
                              cudnnRNNDataDescriptor_t y_shape, void *y,
                              cudnnTensorDescriptor_t h_shape, const void *hx, void *hy,
                              cudnnTensorDescriptor_t c_shape, const void *cx, void *cy,
                              size_t weights_size, const void *weights, size_t work_size,
                              void *work, size_t reserve_size, void *reserve) {
    return run_rnn(__func__, rnn, x_shape, y_shape, h_shape,
                   is_on_device(x) && is_on_device(y) && is_space(work, work_size) &&
                       reach((CUdeviceptr)weights, weights_size));
}

cudnnStatus_t cudnnRNNBackwardData_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                      const int32_t lengths[], cudnnRNNDataDescriptor_t y_shape,
                                      const void *y, const void *dy,
                                      cudnnRNNDataDescriptor_t x_shape, void *dx,
                                      cudnnTensorDescriptor_t h_shape, const void *hx,
                                      const void *dhy, void *dhx, cudnnTensorDescriptor_t c_shape,
                                      const void *cx, const void *dcy, void *dcx,
                                      size_t weights_size, const void *weights, size_t work_size,
                                      void *work, size_t reserve_size, void *reserve) {
    return run_rnn(__func__, rnn, x_shape, y_shape, h_shape,
                   is_on_device(dx) && is_on_device(dy) && is_space(reserve, reserve_size));
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                         cudnnWgradMode_t mode, const int32_t lengths[],
                                         cudnnRNNDataDescriptor_t x_shape, const void *x,
                                         cudnnTensorDescriptor_t h_shape, const void *hx,
                                         cudnnRNNDataDescriptor_t y_shape, const void *y,
                                         size_t weights_size, void *gradient, size_t work_size,
                                         void *work, size_t reserve_size, void *reserve) {
    return run_rnn(__func__, rnn, x_shape, y_shape, h_shape,
                   reach((CUdeviceptr)gradient, weights_size) && is_space(reserve, reserve_size));
}

// ---- Batch normalisation ----

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops,
    cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t z, cudnnTensorDescriptor_t y,
    cudnnTensorDescriptor_t scale, cudnnActivationDescriptor_t activation, size_t *out) {
    return give_space(out);
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops,
    cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y, cudnnTensorDescriptor_t dy,
    cudnnTensorDescriptor_t dz, cudnnTensorDescriptor_t dx, cudnnTensorDescriptor_t scale,
    cudnnActivationDescriptor_t activation, size_t *out) {
    return give_space(out);
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops,
    cudnnActivationDescriptor_t activation, cudnnTensorDescriptor_t x, size_t *out) {
    return give_space(out);
}

static cudnnStatus_t normalise(const char *function, const void *alpha,
                               cudnnTensorDescriptor_t x_shape, cudnnTensorDescriptor_t scale_shape,
                               double epsilon, bool has_memory) {
    note(function, "channels=%d alpha=%g epsilon=%g", x_shape->sizes[1], *(const float *)alpha,
         epsilon);
    return require(has_memory && x_shape->sizes[1] == scale_shape->sizes[1]);
}

cudnnStatus_t cudnnBatchNormalizationForwardInference(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void *alpha, const void *beta,
    cudnnTensorDescriptor_t x_shape, const void *x, cudnnTensorDescriptor_t y_shape, void *y,
    cudnnTensorDescriptor_t scale_shape, const void *scale, const void *bias, const void *mean,
    const void *variance, double epsilon) {
    return normalise(__func__, alpha, x_shape, scale_shape, epsilon, is_on_device(variance));
}

cudnnStatus_t cudnnBatchNormalizationForwardTrainingEx(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops, const void *alpha,
    const void *beta, cudnnTensorDescriptor_t x_shape, const void *x,
    cudnnTensorDescriptor_t z_shape, const void *z, cudnnTensorDescriptor_t y_shape, void *y,
    cudnnTensorDescriptor_t scale_shape, const void *scale, const void *bias, double momentum,
    void *mean, void *variance, double epsilon, void *saved_mean, void *saved_inverse,
    cudnnActivationDescriptor_t activation, void *work, size_t work_size, void *reserve,
    size_t reserve_size) {
    return normalise(__func__, alpha, x_shape, scale_shape, epsilon,
                     is_space(work, work_size) && is_space(reserve, reserve_size));
}

cudnnStatus_t cudnnBatchNormalizationBackwardEx(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops, const void *alpha,
    const void *beta, const void *scale_alpha, const void *scale_beta,
    cudnnTensorDescriptor_t x_shape, const void *x, cudnnTensorDescriptor_t y_shape, const void *y,
    cudnnTensorDescriptor_t dy_shape, const void *dy, cudnnTensorDescriptor_t dz_shape, void *dz,
    cudnnTensorDescriptor_t dx_shape, void *dx, cudnnTensorDescriptor_t scale_shape,
    const void *scale, const void *bias, void *dscale, void *dbias, double epsilon,
    const void *saved_mean, const void *saved_inverse, cudnnActivationDescriptor_t activation,
    void *work, size_t work_size, void *reserve, size_t reserve_size) {
    return normalise(__func__, scale_alpha, x_shape, scale_shape, epsilon,
                     is_space(work, work_size) && is_space(reserve, reserve_size));
}
