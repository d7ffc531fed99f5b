// Copies and fills.
#include "double.h"

#include <cuda_runtime_api.h>

size_t size_of_type(cudaDataType type) {
    switch (type) {
    case CUDA_R_16F:
    case CUDA_R_16BF: return 2;
    case CUDA_R_32F:
    case CUDA_R_32I: return 4;
    case CUDA_R_64F:
    case CUDA_C_32F: return 8;
    case CUDA_C_64F: return 16;
    default: return 1;
    }
}

typedef struct copy {
    char *to;
    const char *from;
    size_t width, height, to_pitch, from_pitch;
    void *staging;
} copy;

static CUresult run_copy(const void *data) {
    const copy *job = data;
    for (size_t row = 0; row < job->height; row++)
        memmove(job->to + row * job->to_pitch, job->from + row * job->from_pitch, job->width);
    free(job->staging);
    return CUDA_SUCCESS;
}

// As the driver does, it reads pageable memory at once, and waits to write it.
static CUresult start_copy(copy job, CUstream stream) {
    if (!job.width || !job.height) return check_context();
    size_t read = (job.height - 1) * job.from_pitch + job.width;
    size_t written = (job.height - 1) * job.to_pitch + job.width;
    bool reads_pageable = is_pageable(job.from);
    bool writes_pageable = is_pageable(job.to);
    if (!reads_pageable) job.from = reach((CUdeviceptr)job.from, read);
    if (!writes_pageable) job.to = reach((CUdeviceptr)job.to, written);
    if (!job.from || !job.to) return CUDA_ERROR_INVALID_VALUE;
    if (is_capturing(stream)) return submit(stream, run_copy, &job, sizeof job);
    if (reads_pageable) job.from = job.staging = duplicate(job.from, read);
    TRY(submit(stream, run_copy, &job, sizeof job));
    return writes_pageable ? cuStreamSynchronize(stream) : CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    NOTE("size=%zu stream=%d", size, stream_number(stream));
    if (size && !reach(to, size)) return CUDA_ERROR_INVALID_VALUE;
    return start_copy((copy){(char *)to, from, size, .height = 1}, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    NOTE("size=%zu stream=%d", size, stream_number(stream));
    if (size && !reach(from, size)) return CUDA_ERROR_INVALID_VALUE;
    return start_copy((copy){to, (char *)from, size, .height = 1}, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    NOTE("size=%zu stream=%d", size, stream_number(stream));
    if (size && !(reach(to, size) && reach(from, size))) return CUDA_ERROR_INVALID_VALUE;
    return start_copy((copy){(char *)to, (char *)from, size, .height = 1}, stream);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                size_t size, cudaStream_t stream) {
    NOTE("to=%d from=%d stream=%d", to_device, from_device, stream_number(stream));
    return (cudaError_t)start_copy((copy){to, from, size, .height = 1}, stream);
}

// The real one puts the copy in the same place among the GPUs' work, without waiting.
cudaError_t cudaMemcpyPeer(void *to, int to_device, const void *from, int from_device,
                           size_t size) {
    NOTE("to=%d from=%d", to_device, from_device);
    drain(owner_of(to));
    drain(owner_of(from));
    const CUresult result = start_copy((copy){to, from, size, .height = 1}, NULL);
    drain(current);
    return (cudaError_t)result;
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t height, enum cudaMemcpyKind kind,
                              cudaStream_t stream) {
    if (width > to_pitch || width > from_pitch) return cudaErrorInvalidPitchValue;
    return (cudaError_t)start_copy((copy){to, from, width, height, to_pitch, from_pitch, NULL},
                                   stream);
}

typedef struct fill {
    char *to;
    size_t count, width;
    unsigned value;
} fill;

static CUresult run_fill(const void *data) {
    const fill *job = data;
    if (job->width == 1)
        fill_bytes(job->to, (int)job->value, job->count);
    else
        for (size_t i = 0; i < job->count; i++)
            memcpy(job->to + i * job->width, &job->value, job->width);
    return CUDA_SUCCESS;
}

static CUresult start_fill(CUdeviceptr to, unsigned value, size_t count, size_t width,
                           CUstream stream) {
    if (!count) return check_context();
    fill job = {reach(to, count * width), count, width, value};
    return job.to ? submit(stream, run_fill, &job, sizeof job) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    return start_fill(to, value, count, 1, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    return start_fill(to, value, count, 4, stream);
}
