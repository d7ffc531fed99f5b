// A fatbin with a variable and no kernel.
#include "checks.cuh"

__device__ int lonely = 41;

CHECK(a_fatbin_with_no_kernel) {
    int value;
    OK(cudaMemcpyFromSymbol(&value, lonely, sizeof value));
    GIVES(value, 41);
}
