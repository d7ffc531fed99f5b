// Allocations and mappings. A device address is unreadable, as it is with a GPU, and its bytes are
// kept in the range of addresses that follows its own.
//
// New memory is not blank: each granule begins with bytes that stand for another process's.
#include "double.h"

#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { GRANULE = 2 << 20, PAGE = 4096, STALE_BYTES = 16, STALE = 0xa5 };

// A part of one file, so that it can be mapped twice.
typedef struct physical {
    CUcontext owner;
    off_t offset;
    size_t size, users;
    int file;
    bool is_exportable, is_exported, is_imported;
} physical;

typedef struct granule {
    physical *memory; // NULL unless it is mapped.
    bool is_first, is_accessible;
} granule;

typedef struct block {
    struct block *next;
    CUdeviceptr address;
    size_t size, mapped;
    char *bytes;
    CUcontext owner;   // NULL if it is pinned, or only reserved.
    granule *granules; // Only if it is reserved.
} block;

static block *blocks;
static int file;
static off_t file_size;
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
    const block found = find(address);
    const size_t offset = address - found.address;
    if (!found.bytes || size > found.size - offset) return NULL;
    for (size_t i = offset / GRANULE; found.granules && i * GRANULE < offset + size; i++)
        if (!found.granules[i].is_accessible) return NULL;
    return found.bytes + offset;
}

CUcontext owner_of(const void *address) {
    const block found = find((CUdeviceptr)address);
    if (!found.granules) return found.owner;
    const physical *memory =
        found.granules[((CUdeviceptr)address - found.address) / GRANULE].memory;
    return memory ? memory->owner : NULL;
}

bool is_on_device(const void *address) {
    return owner_of(address);
}

bool is_pageable(const void *address) {
    return !find((CUdeviceptr)address).bytes;
}

void fill_bytes(char *to, int value, size_t size) {
    const bool is_whole = ((uintptr_t)to | size) % PAGE == 0;
    // The first is for a file's pages, and the second for the others.
    if (value || !is_whole || (madvise(to, size, MADV_REMOVE) && madvise(to, size, MADV_DONTNEED)))
        memset(to, value, size);
}

// ---- Plain allocations ----

static CUresult add_block(CUdeviceptr *out, size_t size, CUcontext owner, bool is_reserved) {
    const size_t rounded = (size + 0xffff) & ~(size_t)0xffff;
    const size_t gap = owner || is_reserved ? rounded : 0;
    char *start =
        mmap(NULL, gap + rounded, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    if (!is_reserved && mprotect(start + gap, rounded, PROT_READ | PROT_WRITE)) abort();
    if (owner) memset(start + gap, STALE, STALE_BYTES);
    *out = (CUdeviceptr)start;
    granule *granules = is_reserved ? zeroed(size / GRANULE * sizeof *granules) : NULL;
    pthread_mutex_lock(&lock);
    blocks = duplicate(&(block){blocks, *out, size, gap + rounded, start + gap, owner, granules},
                       sizeof(block));
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

static CUresult remove_block(CUdeviceptr address) {
    pthread_mutex_lock(&lock);
    block **link = &blocks;
    while (*link && (*link)->address != address) link = &(*link)->next;
    block *found = *link;
    if (found) *link = found->next;
    pthread_mutex_unlock(&lock);
    if (!found) return CUDA_ERROR_INVALID_VALUE;
    if (found->owner) board_give_back(found->owner->board, found->size);
    munmap((void *)address, found->mapped);
    free(found->granules);
    free(found);
    return CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *out, size_t size, CUcontext owner) {
    TRY(check_context());
    TRY(check_unsafe_call());
    if (!size) return CUDA_ERROR_INVALID_VALUE;
    if (size > DEVICE_MEMORY || (owner && !board_take(owner->board, size)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return add_block(out, size, owner, false);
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
    return address ? remove_block(address) : CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address) {
    return cuMemFree((CUdeviceptr)address);
}

CUresult cuMemGetInfo(size_t *out_free, size_t *out_total) {
    TRY(check_context());
    *out_total = DEVICE_MEMORY;
    *out_free = board_free(current->board);
    return CUDA_SUCCESS;
}

// ---- Virtual memory. One thread at a time changes a mapping, and no work may be using it. ----

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags) {
    return !size || size % GRANULE ? CUDA_ERROR_INVALID_VALUE : add_block(out, size, NULL, true);
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    return remove_block(address);
}

CUresult cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *wanted,
                                       CUmemAllocationGranularity_flags flags) {
    *out = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t size,
                     const CUmemAllocationProp *wanted, unsigned long long flags) {
    CUcontext owner = context_of(wanted->location.id);
    if (number_in("DOUBLE_CANNOT_MAP", 0)) return CUDA_ERROR_NOT_SUPPORTED;
    if (wanted->requestedHandleTypes && getenv("DOUBLE_CANNOT_EXPORT"))
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!owner || !size || size % GRANULE) return CUDA_ERROR_INVALID_VALUE;
    if (!board_take(owner->board, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    if (!file) file = memfd_create("physical", MFD_CLOEXEC);
    const physical fresh = {owner, file_size, size,
                            1,     file,      .is_exportable = wanted->requestedHandleTypes};
    file_size += (off_t)size;
    if (ftruncate(file, file_size)) abort();
    char stale[STALE_BYTES];
    memset(stale, STALE, sizeof stale);
    for (off_t at = fresh.offset; at < file_size; at += GRANULE)
        if (pwrite(file, stale, sizeof stale, at) < 0) abort();
    *out = (uintptr_t)duplicate(&fresh, sizeof fresh);
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    physical *memory = (physical *)handle;
    if (--memory->users) return CUDA_SUCCESS;
    if (memory->is_imported)
        close(memory->file);
    else
        board_give_back(memory->owner->board, memory->size);
    if (!memory->is_exported)
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, memory->offset,
                  (off_t)memory->size);
    free(memory);
    return CUDA_SUCCESS;
}

// What an exported descriptor holds.
typedef struct exported_part {
    char path[64];
    physical memory;
} exported_part;

CUresult cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    physical *memory = (physical *)handle;
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || !memory->is_exportable)
        return CUDA_ERROR_INVALID_VALUE;
    memory->is_exported = true;
    exported_part part = {.memory = *memory};
    snprintf(part.path, sizeof part.path, "/proc/%d/fd/%d", getpid(), file);
    *(int *)out = memfd_create("exported", MFD_CLOEXEC);
    if (write(*(int *)out, &part, sizeof part) < 0) abort();
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *out, void *exported,
                                        CUmemAllocationHandleType type) {
    TRY(check_context());
    exported_part part;
    if (pread((int)(intptr_t)exported, &part, sizeof part, 0) != sizeof part ||
        (part.memory.file = open(part.path, O_RDWR | O_CLOEXEC)) < 0)
        return CUDA_ERROR_INVALID_VALUE;
    part.memory.owner = current;
    part.memory.users = 1;
    part.memory.is_imported = true;
    *out = (uintptr_t)duplicate(&part.memory, sizeof part.memory);
    return CUDA_SUCCESS;
}

// The first of them, if they are whole, reserved, and all mapped or all not.
static granule *find_granules(CUdeviceptr address, size_t size, bool are_mapped, char **out_bytes) {
    const block found = find(address);
    const size_t offset = address - found.address;
    if (!found.granules || !size || (offset | size) % GRANULE || size > found.size - offset)
        return NULL;
    granule *first = found.granules + offset / GRANULE;
    for (size_t i = 0; i < size / GRANULE; i++)
        if ((first[i].memory != NULL) != are_mapped) return NULL;
    *out_bytes = found.bytes + offset;
    return first;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    NOTE("size=%zu", size);
    physical *memory = (physical *)handle;
    char *bytes;
    granule *first = find_granules(address, size, false, &bytes);
    if (!first || offset || size != memory->size) return CUDA_ERROR_INVALID_VALUE;
    if (mmap(bytes, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory->file,
             memory->offset) == MAP_FAILED)
        abort();
    for (size_t i = 0; i < size / GRANULE; i++) first[i] = (granule){memory, i == 0, false};
    memory->users++;
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    char *bytes;
    granule *first = find_granules(address, size, true, &bytes);
    if (!first || !first->is_first) return CUDA_ERROR_INVALID_VALUE;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
    if (mmap(bytes, size, PROT_NONE, flags, -1, 0) == MAP_FAILED) abort();
    for (granule *each = first; each < first + size / GRANULE; each++) {
        if (each->is_first) cuMemRelease((uintptr_t)each->memory);
        *each = (granule){0};
    }
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count) {
    NOTE("size=%zu gpus=%zu", size, count);
    granule *first = find_granules(address, size, true, &(char *){NULL});
    if (!first || access[count - 1].flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < size / GRANULE; i++) first[i].is_accessible = true;
    return CUDA_SUCCESS;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
    return context_of(peer) && context_of(peer) != current ? cudaSuccess : cudaErrorInvalidDevice;
}
