// Two H100s, and their primary contexts.
#include "double.h"

#include <cuda_runtime_api.h>
#include <stdio.h>

const char *const board_names[] = {"NVIDIA H100 Double A", "NVIDIA H100 Double B"};
const char *const board_uuids[] = {"GPU-aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa",
                                   "GPU-bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb"};

_Thread_local CUcontext current;
static _Thread_local CUcontext pushed[16];
static _Thread_local size_t depth;
static struct CUctx_st contexts[DEVICES];
static int visible = -1;

// Each attribute, its field in cudaDeviceProp, and its value.
#define PROPERTIES(X)                                                                              \
    X(MAX_THREADS_PER_BLOCK, maxThreadsPerBlock, 1024)                                             \
    X(MAX_BLOCK_DIM_X, maxThreadsDim[0], 1024)                                                     \
    X(MAX_BLOCK_DIM_Y, maxThreadsDim[1], 1024)                                                     \
    X(MAX_BLOCK_DIM_Z, maxThreadsDim[2], 64)                                                       \
    X(MAX_GRID_DIM_X, maxGridSize[0], INT32_MAX)                                                   \
    X(MAX_GRID_DIM_Y, maxGridSize[1], 65535)                                                       \
    X(MAX_GRID_DIM_Z, maxGridSize[2], 65535)                                                       \
    X(MAX_SHARED_MEMORY_PER_BLOCK, sharedMemPerBlock, 49152)                                       \
    X(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, sharedMemPerBlockOptin, 232448)                           \
    X(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, sharedMemPerMultiprocessor, 233472)                    \
    X(RESERVED_SHARED_MEMORY_PER_BLOCK, reservedSharedMemPerBlock, 1024)                           \
    X(TOTAL_CONSTANT_MEMORY, totalConstMem, 65536)                                                 \
    X(WARP_SIZE, warpSize, 32)                                                                     \
    X(MAX_PITCH, memPitch, INT32_MAX)                                                              \
    X(TEXTURE_ALIGNMENT, textureAlignment, 512)                                                    \
    X(MAX_REGISTERS_PER_BLOCK, regsPerBlock, 65536)                                                \
    X(MAX_REGISTERS_PER_MULTIPROCESSOR, regsPerMultiprocessor, 65536)                              \
    X(MULTIPROCESSOR_COUNT, multiProcessorCount, 132)                                              \
    X(MAX_THREADS_PER_MULTIPROCESSOR, maxThreadsPerMultiProcessor, 2048)                           \
    X(MAX_BLOCKS_PER_MULTIPROCESSOR, maxBlocksPerMultiProcessor, 32)                               \
    X(GLOBAL_MEMORY_BUS_WIDTH, memoryBusWidth, 5120)                                               \
    X(L2_CACHE_SIZE, l2CacheSize, 50 << 20)                                                        \
    X(COMPUTE_CAPABILITY_MAJOR, major, SM / 10)                                                    \
    X(COMPUTE_CAPABILITY_MINOR, minor, SM % 10)                                                    \
    X(ASYNC_ENGINE_COUNT, asyncEngineCount, 3)                                                     \
    X(CAN_MAP_HOST_MEMORY, canMapHostMemory, 1)                                                    \
    X(CONCURRENT_KERNELS, concurrentKernels, 1)                                                    \
    X(UNIFIED_ADDRESSING, unifiedAddressing, 1)                                                    \
    X(CONCURRENT_MANAGED_ACCESS, concurrentManagedAccess, 1)                                       \
    X(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, canUseHostPointerForRegisteredMem, 1)               \
    X(IPC_EVENT_SUPPORTED, ipcEventSupported, 1)                                                   \
    X(MANAGED_MEMORY, managedMemory, 1)                                                            \
    X(MEMORY_POOLS_SUPPORTED, memoryPoolsSupported, 1)                                             \
    X(STREAM_PRIORITIES_SUPPORTED, streamPrioritiesSupported, 1)                                   \
    X(COOPERATIVE_LAUNCH, cooperativeLaunch, 1)                                                    \
    X(CLUSTER_LAUNCH, clusterLaunch, 1)

#define AS_ATTRIBUTE(attribute, field, value) [CU_DEVICE_ATTRIBUTE_##attribute] = (value),
static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {[CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1980000,
                                                        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] =
                                                            2619000,
                                                        PROPERTIES(AS_ATTRIBUTE)};

// By its number, or the start of its UUID.
static int board_named(const char *list) {
    const size_t length = strcspn(list, ",");
    for (int board = 0; length && board < DEVICES; board++)
        if (*list == '0' + board || strncmp(board_uuids[board], list, length) == 0) return board;
    return -1;
}

CUresult cuInit(unsigned flags) {
    if (visible < 0) {
        const char *list = getenv("CUDA_VISIBLE_DEVICES");
        if (!list) list = "0,1";
        for (visible = 0; visible < DEVICES && board_named(list) >= 0; visible++) {
            contexts[visible].board = board_named(list);
            list += strcspn(list, ",");
            list += *list == ',';
        }
    }
    return visible ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *out) {
    const char *version = getenv("DOUBLE_DRIVER_VERSION");
    *out = version ? atoi(version) : CUDA_VERSION;
    return CUDA_SUCCESS;
}

static CUresult check_device(CUdevice device) {
    if (visible <= 0) return CUDA_ERROR_NOT_INITIALIZED;
    return device >= 0 && device < visible ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *out) {
    TRY(check_device(0));
    *out = visible;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *out, int ordinal) {
    *out = ordinal;
    return check_device(ordinal);
}

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice device) {
    if (attribute < 1 || attribute >= CU_DEVICE_ATTRIBUTE_MAX) return CUDA_ERROR_INVALID_VALUE;
    *out = attributes[attribute];
    if (attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)
        *out = !number_in("DOUBLE_CANNOT_MAP", 0);
    return check_device(device);
}

CUresult cuDeviceGetName(char *out, int size, CUdevice device) {
    TRY(check_device(device));
    snprintf(out, size, "%s", board_names[contexts[device].board != 0]);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *out, CUdevice device) {
    TRY(check_device(device));
    memset(out, contexts[device].board ? 0xbb : 0xaa, sizeof *out);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *out, int size, CUdevice device) {
    TRY(check_device(device));
    snprintf(out, size, "0000:%02x:00.0", FIRST_BUS + contexts[device].board);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *out, CUdevice device) {
    *out = DEVICE_MEMORY;
    return check_device(device);
}

CUresult cuDeviceCanAccessPeer(int *out, CUdevice device, CUdevice peer) {
    *out = 0;
    return check_device(peer);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *out, int device) {
    if (cuInit(0)) return cudaErrorNoDevice;
    *out = (struct cudaDeviceProp){.totalGlobalMem = DEVICE_MEMORY};
#define AS_FIELD(attribute, field, value) out->field = (value);
    PROPERTIES(AS_FIELD)
    out->pciBusID = FIRST_BUS + contexts[device].board;
    cuDeviceGetUuid(&out->uuid, device);
    return (cudaError_t)cuDeviceGetName(out->name, sizeof out->name, device);
}

CUcontext context_of(CUdevice device) {
    return check_device(device) ? NULL : &contexts[device];
}

CUresult check_context(void) {
    return current ? current->fault : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    TRY(check_device(device));
    // Where processes share a GPU, each one's context takes some of its memory.
    static bool is_made[DEVICES];
    if (!is_made[device] && getenv("DOUBLE_BOARDS") &&
        !board_take(contexts[device].board, 64 << 20))
        return CUDA_ERROR_OUT_OF_MEMORY;
    is_made[device] = true;
    *out = &contexts[device];
    const char *order = getenv("CUDA_DEVICE_ORDER");
    NOTE("board=%d order=%s", contexts[device].board, order ? order : "unset");
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return check_device(device);
}

CUresult cuCtxSetCurrent(CUcontext context) {
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out) {
    *out = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    if (depth == COUNT(pushed)) return CUDA_ERROR_OUT_OF_MEMORY;
    pushed[depth++] = current;
    return cuCtxSetCurrent(context);
}

CUresult cuCtxPopCurrent(CUcontext *out) {
    if (out) *out = current;
    return cuCtxSetCurrent(depth ? pushed[--depth] : NULL);
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -5;
    return check_context();
}

CUresult cuCtxSetCacheConfig(CUfunc_cache choice) {
    return check_context();
}

CUresult cuCtxGetLimit(size_t *out, CUlimit limit) {
    *out = limit == CU_LIMIT_STACK_SIZE ? 1024 : 8 << 20;
    return check_context();
}
