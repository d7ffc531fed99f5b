// Allocations, copies and fills. A device address is unreadable, as it is with a GPU, and its bytes
// are kept in the mapping that follows it.
#include "double.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <sys/mman.h>

typedef struct block {
    struct block *next;
    CUdeviceptr address;
    size_t size, mapped;
    char *bytes;
    CUcontext owner; // NULL if it is pinned.
} block;

static block *blocks;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static block find(CUdeviceptr address) {
    pthread_mutex_lock(&lock);
    const block *each = blocks;
    while (each && address - each->address >= each->size) each = each->next;
    block found = each ? *each : (block){0};
    pthread_mutex_unlock(&lock);
    return found;
}

void *reach(CUdeviceptr address, size_t size) {
    block found = find(address);
    size_t offset = address - found.address;
    return found.bytes && size <= found.size - offset ? found.bytes + offset : NULL;
}

bool is_on_device(const void *address) {
    return find((CUdeviceptr)address).owner;
}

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

static CUresult allocate(CUdeviceptr *out, size_t size, CUcontext owner) {
    TRY(check_context());
    TRY(check_unsafe_call());
    if (!size) return CUDA_ERROR_INVALID_VALUE;
    if (size > DEVICE_MEMORY - (owner ? owner->used : 0)) return CUDA_ERROR_OUT_OF_MEMORY;
    size_t rounded = (size + 0xffff) & ~(size_t)0xffff, gap = owner ? rounded : 0;
    char *start =
        mmap(NULL, gap + rounded, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED || mprotect(start + gap, rounded, PROT_READ | PROT_WRITE))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *out = (CUdeviceptr)start;
    pthread_mutex_lock(&lock);
    if (owner) owner->used += size;
    blocks =
        duplicate(&(block){blocks, *out, size, gap + rounded, start + gap, owner}, sizeof(block));
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *out, size_t size) {
    return allocate(out, size, current);
}

CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags) {
    return allocate((CUdeviceptr *)out, size, NULL);
}

CUresult cuMemFree(CUdeviceptr address) {
    TRY(check_context());
    TRY(check_unsafe_call());
    CUcontext owner = find(address).owner;
    drain(owner ? owner : current);
    pthread_mutex_lock(&lock);
    block **link = &blocks;
    while (*link && (*link)->address != address) link = &(*link)->next;
    block *found = *link;
    if (found) {
        *link = found->next;
        if (owner) owner->used -= found->size;
        munmap((void *)address, found->mapped);
    }
    pthread_mutex_unlock(&lock);
    CUresult result = found || !address ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    free(found);
    return result;
}

CUresult cuMemFreeHost(void *address) {
    return cuMemFree((CUdeviceptr)address);
}

CUresult cuMemGetInfo(size_t *out_free, size_t *out_total) {
    TRY(check_context());
    *out_total = DEVICE_MEMORY;
    *out_free = DEVICE_MEMORY - current->used;
    return CUDA_SUCCESS;
}

// Reserved addresses are usable at once. Physical memory is only counted, and its handle is its
// size.
CUresult cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags) {
    static struct CUctx_st nobody;
    TRY(allocate(out, size < DEVICE_MEMORY ? size : DEVICE_MEMORY, &nobody));
    nobody.used = 0;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    return cuMemUnmap(address, 1);
}

CUresult cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *wanted,
                                       CUmemAllocationGranularity_flags flags) {
    *out = 2 << 20;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t size,
                     const CUmemAllocationProp *wanted, unsigned long long flags) {
    if (size > DEVICE_MEMORY - current->used) return CUDA_ERROR_OUT_OF_MEMORY;
    current->used += *out = size;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    current->used -= handle;
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    NOTE("size=%zu", size);
    return reach(address, size) && size == handle ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    return reach(address, size) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count) {
    return access[count - 1].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? CUDA_SUCCESS
                                                                         : CUDA_ERROR_INVALID_VALUE;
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
    bool reads_pageable = !find((CUdeviceptr)job.from).bytes;
    bool writes_pageable = !find((CUdeviceptr)job.to).bytes;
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
    drain(find((CUdeviceptr)to).owner);
    drain(find((CUdeviceptr)from).owner);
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
        memset(job->to, (int)job->value, job->count);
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
