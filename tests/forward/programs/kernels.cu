#include "kernels.cuh"

extern "C" __global__ void scale(float *values, float factor, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] *= factor;
}

__global__ void add(int *total, int amount) {
    *total += amount;
}

__global__ void nap(int milliseconds) {
    for (int i = 0; i < 10 * milliseconds; i++) {
        unsigned long long start, now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
        do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        while (now - start < 100000);
    }
}

__global__ void say(int number) {
    printf("the kernel says %d\n", number);
}

__global__ void insist(int truth) {
    assert(truth);
}

__global__ void nothing() {}

// A fatbin must not be taken for another with the same names.
static __device__ int tag = 2;

static __global__ void read_tag(int *out) {
    *out = tag;
}

void read_other_tag(int *out) {
    read_tag<<<1, 1>>>(out);
}
