// Kernels with every shape of signature. The braces and .entry in this "comment" must not confuse.
struct Pair {
    char tag;
    double value;
};
struct alignas(64) Aligned {
    float lanes[16];
};
struct Large {
    int words[2000];
};
struct Nothing {};

extern "C" __global__ void plain(int *out, int value) { out[threadIdx.x] = value + threadIdx.x; }
extern "C" __global__ void no_parameters() {}
extern "C" __global__ void which_target(int *out) {
#ifdef __CUDA_ARCH_SPECIFIC__
    *out = 10 * __CUDA_ARCH__ + 1;
#elif defined(__CUDA_ARCH__)
    *out = 10 * __CUDA_ARCH__;
#endif
}

__global__ void structs(char a, Pair b, short c, Nothing, float4 d, double *out) {
    *out = a + b.value + c + d.w;
}
__global__ void over_aligned(char a, Aligned b, float *out) { *out = a + b.lanes[3]; }
__global__ void large(char a, Aligned b, Large c, int *out) { *out = a + b.lanes[0] + c.words[1999]; }

__device__ __noinline__ float helper(float x) { return sinf(x) / x; }

namespace outer::inner {
template <class T> __global__ __launch_bounds__(128) void shares(T *out) {
    __shared__ T tile[100];
    tile[threadIdx.x] = helper(*out);
    __syncthreads();
    *out = tile[99 - threadIdx.x];
}
template __global__ void shares(float *);
template __global__ void shares(double *);
} // namespace outer::inner
