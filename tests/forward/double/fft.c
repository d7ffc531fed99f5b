// cuFFT, whose plans are small integers.
#include "double.h"

#include <cufftXt.h>

enum { WORK_SIZE = 2048 };

static struct {
    long long last_size, batch;
    CUstream stream;
    void *work;
} plans[256];
static int count;

cufftResult cufftGetVersion(int *out) {
    *out = CUFFT_VERSION;
    return CUFFT_SUCCESS;
}

cufftResult cufftCreate(cufftHandle *out) {
    if (count + 1 == COUNT(plans)) return CUFFT_ALLOC_FAILED;
    *out = ++count;
    return CUFFT_SUCCESS;
}

static cufftResult check(cufftHandle plan) {
    return plan > 0 && plan <= count ? CUFFT_SUCCESS : CUFFT_INVALID_PLAN;
}

cufftResult cufftDestroy(cufftHandle plan) {
    return check(plan);
}

cufftResult cufftSetAutoAllocation(cufftHandle plan, int allocates) {
    return check(plan);
}

cufftResult cufftXtMakePlanMany(cufftHandle plan, int rank, long long *sizes, long long *in_sizes,
                                long long in_stride, long long in_distance, cudaDataType in_type,
                                long long *out_sizes, long long out_stride, long long out_distance,
                                cudaDataType out_type, long long batch, size_t *work_size,
                                cudaDataType type) {
    if (check(plan)) return CUFFT_INVALID_PLAN;
    plans[plan].last_size = sizes[rank - 1];
    plans[plan].batch = batch;
    *work_size = WORK_SIZE;
    return CUFFT_SUCCESS;
}

cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream) {
    if (!check(plan)) plans[plan].stream = stream;
    return check(plan);
}

cufftResult cufftSetWorkArea(cufftHandle plan, void *work) {
    if (!check(plan)) plans[plan].work = work;
    return check(plan);
}

cufftResult cufftXtExec(cufftHandle plan, void *in, void *out, int direction) {
    if (check(plan)) return CUFFT_INVALID_PLAN;
    NOTE("size=%lld batch=%lld direction=%d stream=%d", plans[plan].last_size, plans[plan].batch,
         direction, stream_number(plans[plan].stream));
    // The only transform that is computed: one of length 1 is a copy.
    if (plans[plan].last_size == 1)
        cuMemcpyDtoDAsync((CUdeviceptr)out, (CUdeviceptr)in,
                          plans[plan].batch * sizeof(cufftComplex), plans[plan].stream);
    return is_on_device(in) && is_on_device(out) && reach((CUdeviceptr)plans[plan].work, WORK_SIZE)
               ? CUFFT_SUCCESS
               : CUFFT_INVALID_VALUE;
}
