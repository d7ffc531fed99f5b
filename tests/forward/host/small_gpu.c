#include "forward/host/small_gpu.h"

#include "fuzzing.h"
#include "support/base/numbers.h"

#define STALE 0xa5a5a5a5U

typedef struct physical {
    int granules, users;
    uint64_t words[GPU_GRANULES];
} physical;

typedef struct granule {
    physical *memory;
    int index;
    bool is_accessible;
} granule;

small_gpu the_gpu;
static granule granules[ADDRESS_GRANULES];
static size_t reserved;
static _Alignas(uint64_t) char pinned[64 << 20];

void small_gpu_reset(void) {
    the_gpu = (small_gpu){.free_granules = GPU_GRANULES};
    reserved = 1;
}

uint64_t *word_at(CUdeviceptr address) {
    const size_t number = address / LEAST_GRANULE;
    if (number >= ADDRESS_GRANULES || !granules[number].is_accessible) return NULL;
    return &granules[number].memory->words[granules[number].index];
}

static bool fails(void) {
    return the_gpu.failing_call && --the_gpu.failing_call == 0;
}

static bool is_whole(uint64_t start, uint64_t bytes) {
    const uint64_t end = reserved * LEAST_GRANULE;
    return bytes && (start | bytes) % LEAST_GRANULE == 0 && start < end && bytes <= end - start;
}

// ---- Mapping ----

static CUresult reserve(CUdeviceptr *out, size_t bytes, size_t alignment, CUdeviceptr wanted,
                        unsigned long long flags) {
    if (bytes % LEAST_GRANULE || alignment > LEAST_GRANULE || wanted || flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (bytes / LEAST_GRANULE > ADDRESS_GRANULES - reserved || fails())
        return CUDA_ERROR_OUT_OF_MEMORY;
    *out = reserved * LEAST_GRANULE;
    reserved += bytes / LEAST_GRANULE;
    return CUDA_SUCCESS;
}

static CUresult create(CUmemGenericAllocationHandle *out, size_t bytes,
                       const CUmemAllocationProp *properties, unsigned long long flags) {
    REQUIRE(bytes && bytes % LEAST_GRANULE == 0 && properties && !flags);
    if (bytes / LEAST_GRANULE > (size_t)the_gpu.free_granules || fails())
        return CUDA_ERROR_OUT_OF_MEMORY;
    physical *fresh = malloc(sizeof *fresh);
    REQUIRE(fresh);
    *fresh = (physical){(int)(bytes / LEAST_GRANULE), .users = 1};
    for (int i = 0; i < fresh->granules; i++) fresh->words[i] = STALE;
    the_gpu.free_granules -= fresh->granules;
    *out = (uintptr_t)fresh;
    return CUDA_SUCCESS;
}

static CUresult release(CUmemGenericAllocationHandle handle) {
    physical *memory = (physical *)(uintptr_t)handle;
    if (--memory->users) return CUDA_SUCCESS;
    the_gpu.free_granules += memory->granules;
    free(memory);
    return CUDA_SUCCESS;
}

static CUresult map(CUdeviceptr start, size_t bytes, size_t offset,
                    CUmemGenericAllocationHandle handle, unsigned long long flags) {
    physical *memory = (physical *)(uintptr_t)handle;
    if (!is_whole(start, bytes) || offset || flags ||
        bytes != (size_t)memory->granules * LEAST_GRANULE)
        return CUDA_ERROR_INVALID_VALUE;
    granule *first = &granules[start / LEAST_GRANULE];
    for (int i = 0; i < memory->granules; i++)
        if (first[i].memory) return CUDA_ERROR_INVALID_VALUE;
    if (fails()) return CUDA_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < memory->granules; i++) first[i] = (granule){memory, i, false};
    memory->users++;
    the_gpu.mappings++;
    return CUDA_SUCCESS;
}

static CUresult unmap(CUdeviceptr start, size_t bytes) {
    REQUIRE(is_whole(start, bytes));
    granule *first = &granules[start / LEAST_GRANULE];
    physical *memory = first->memory;
    REQUIRE(memory && first->index == 0 && bytes == (size_t)memory->granules * LEAST_GRANULE);
    memset(first, 0, memory->granules * sizeof *first);
    the_gpu.mappings--;
    return release((uintptr_t)memory);
}

static CUresult set_access(CUdeviceptr start, size_t bytes, const CUmemAccessDesc *each,
                           size_t count) {
    REQUIRE(is_whole(start, bytes) && each && count);
    if (fails()) return CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = start / LEAST_GRANULE; i < (start + bytes) / LEAST_GRANULE; i++) {
        REQUIRE(granules[i].memory);
        granules[i].is_accessible = true;
    }
    return CUDA_SUCCESS;
}

// ---- Copies, which are of whole granules ----

static uint64_t *reach(CUdeviceptr address) {
    uint64_t *found = word_at(address);
    REQUIRE(found);
    return found;
}

static CUresult fill(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    (void)stream;
    if (fails()) return CUDA_ERROR_INVALID_CONTEXT;
    for (size_t at = 0; at < bytes; at += LEAST_GRANULE) *reach(to + at) = value;
    return CUDA_SUCCESS;
}

static CUresult upload(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    (void)stream;
    for (size_t at = 0; at < bytes; at += LEAST_GRANULE)
        memcpy(reach(to + at), (const char *)from + at, sizeof(uint64_t));
    return CUDA_SUCCESS;
}

static CUresult download(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    (void)stream;
    for (size_t at = 0; at < bytes; at += LEAST_GRANULE)
        memcpy((char *)to + at, reach(from + at), sizeof(uint64_t));
    return CUDA_SUCCESS;
}

// ---- The rest ----

static CUresult allocate_pinned(void **out, size_t bytes, unsigned flags) {
    (void)flags;
    *out = pinned;
    return bytes <= sizeof pinned ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult describe(size_t *out_free, size_t *out_total) {
    *out_free = (size_t)the_gpu.free_granules * LEAST_GRANULE;
    *out_total = (size_t)GPU_GRANULES * LEAST_GRANULE;
    return CUDA_SUCCESS;
}

static CUresult total(size_t *out, CUdevice device) {
    return device ? CUDA_ERROR_INVALID_DEVICE : describe(&(size_t){0}, out);
}

static CUresult granularity(size_t *out, const CUmemAllocationProp *properties,
                            CUmemAllocationGranularity_flags which) {
    REQUIRE(properties && which == CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    *out = LEAST_GRANULE;
    return CUDA_SUCCESS;
}

static CUresult attribute(int *out, CUdevice_attribute which, CUdevice device) {
    *out = !device && which == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
    return CUDA_SUCCESS;
}

static CUresult current_context(CUcontext *out) {
    *out = (CUcontext)&the_gpu;
    return CUDA_SUCCESS;
}

// Each function of support/nvidia/driver.h is one of those, or does nothing, or else is refused.
#define TYPE(...)
#define ENUMERATION(...)
#define FUNCTION(name, suffix, parameters, arguments) __typeof__(cuda_##name) *(name);
static const struct {
#include "support/nvidia/driver.def"
} own = {.MemAddressReserve = reserve,
         .MemCreate = create,
         .MemRelease = release,
         .MemMap = map,
         .MemUnmap = unmap,
         .MemSetAccess = set_access,
         .MemsetD8Async = fill,
         .MemcpyHtoDAsync = upload,
         .MemcpyDtoHAsync = download,
         .MemHostAlloc = allocate_pinned,
         .MemGetInfo = describe,
         .DeviceTotalMem = total,
         .MemGetAllocationGranularity = granularity,
         .DeviceGetAttribute = attribute,
         .CtxGetCurrent = current_context};

static CUresult do_nothing(const char *name) {
    static const char *const families[] = {"Ctx", "Event", "Stream", "MemAddressFree",
                                           "MemFreeHost"};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (strncmp(name, families[i], strlen(families[i])) == 0) return CUDA_SUCCESS;
    return CUDA_ERROR_NOT_SUPPORTED;
}

#define TYPE(...)
#define ENUMERATION(...)
#define FUNCTION(name, suffix, parameters, arguments)                                              \
    CUresult cuda_##name parameters {                                                              \
        return own.name ? own.name arguments : do_nothing(#name);                                  \
    }
#include "support/nvidia/driver.def"

wick_status cuda_load(const char **out_path) {
    if (out_path) *out_path = "";
    return WICK_OK;
}

int cuda_gpu_count(void) {
    return 1;
}

void *cuda_symbol(const char *name) {
    (void)name;
    return NULL;
}

wick_status cuda_check(CUresult result, const char *what) {
    return result ? FAIL(WICK_DEVICE_FAULT, "%s", what) : WICK_OK;
}
