// Memory pools, and what the driver tells of an address.
#include "checks.cuh"
#include "kernels.cuh"

static uint64_t figure(cudaMemPool_t pool, cudaMemPoolAttr which) {
    uint64_t value = 1;
    OK(cudaMemPoolGetAttribute(pool, which, &value));
    return value;
}

static cudaMemPool_t pool_that_keeps_all() {
    cudaMemPoolProps properties = {
        cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice, 0}};
    cudaMemPool_t pool;
    uint64_t everything = UINT64_MAX;
    OK(cudaMemPoolCreate(&pool, &properties));
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &everything));
    return pool;
}

CHECK(a_pool_counts_keeps_and_trims) {
    constexpr size_t bytes = 3 << 20;
    cudaMemPool_t pool = pool_that_keeps_all();
    cudaStream_t stream = new_stream();
    void *first, *second, *again;
    OK(cudaMallocFromPoolAsync(&first, bytes, pool, stream));
    OK(cudaMallocFromPoolAsync(&second, bytes, pool, stream));
    GIVES(figure(pool, cudaMemPoolAttrUsedMemCurrent), 2 * bytes);
    const uint64_t reserved = figure(pool, cudaMemPoolAttrReservedMemCurrent);
    OK(cudaFreeAsync(first, stream));
    OK(cudaMallocFromPoolAsync(&again, bytes, pool, stream));
    GIVES(figure(pool, cudaMemPoolAttrReservedMemCurrent), reserved);
    OK(cudaFreeAsync(again, stream));
    OK(cudaFreeAsync(second, stream));
    OK(cudaDeviceSynchronize());
    GIVES(figure(pool, cudaMemPoolAttrUsedMemCurrent), 0);
    GIVES(figure(pool, cudaMemPoolAttrUsedMemHigh), 2 * bytes);
    OK(cudaMemPoolTrimTo(pool, 0));
    GIVES(figure(pool, cudaMemPoolAttrReservedMemCurrent), 0);
    OK(cudaMemPoolDestroy(pool));
}

CHECK(a_pool_keeps_one_streams_memory_from_another) {
    cudaMemPool_t pool = pool_that_keeps_all();
    cudaStream_t slow = new_stream(), quick = new_stream();
    int *first, *second;
    load(add, nap);
    OK(cudaDeviceSetMemPool(0, pool));
    OK(cudaMallocAsync(&first, sizeof(int), slow));
    nap<<<1, 1, 0, slow>>>(30);
    add<<<1, 1, 0, slow>>>(first, 1);
    OK(cudaFreeAsync(first, slow));
    OK(cudaMallocAsync(&second, sizeof(int), quick));
    OK(cudaMemsetAsync(second, 0, sizeof(int), quick));
    OK(cudaDeviceSynchronize());
    GIVES(fetch(second), 0);
    GIVES(figure(pool, cudaMemPoolAttrUsedMemCurrent), sizeof(int));
}

// It asks for more than the double has, in sizes that are all different.
ACTION(allocate_from_a_pool_until_it_must_give_way) {
    cudaMemPool_t pool = pool_that_keeps_all();
    for (size_t size = 512 << 20; size < (size_t)3 << 30; size += size / 2) {
        void *memory;
        OK(cudaMallocFromPoolAsync(&memory, size, pool, 0));
        OK(cudaFreeAsync(memory, 0));
    }
    void *plain, *pooled;
    OK(cudaMalloc(&plain, (size_t)3 << 30));
    OK(cudaMallocFromPoolAsync(&pooled, 1000, pool, 0));
    OK(cudaFree(pooled));
    GIVES(figure(pool, cudaMemPoolAttrReservedMemCurrent), 0);
}

CHECK(the_driver_tells_of_several_attributes_at_once) {
    int *there = on_device<int>(4), here;
    CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED};
    unsigned type = 9, is_managed = 0;
    void *start, *values[] = {&type, &start, &is_managed};
    OK(DRIVER(cuPointerGetAttributes)(3, which, values, (CUdeviceptr)(there + 2)));
    REQUIRE(type == CU_MEMORYTYPE_DEVICE && start == there && !is_managed);
    OK(DRIVER(cuPointerGetAttributes)(1, which, values, (CUdeviceptr)&here));
    GIVES(type, 0);
}
