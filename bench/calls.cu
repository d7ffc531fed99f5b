// Prints the nanoseconds of this process's CPU that a launch takes, and then a local call.
#include <algorithm>
#include <cstdio>
#include <ctime>

// About the size of PyTorch's arguments for a pointwise kernel.
struct arguments {
    char bytes[200];
};

__global__ void nothing(int, arguments, float *) {}

static double cpu_nanoseconds() {
    timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return 1e9 * now.tv_sec + now.tv_nsec;
}

template <class Call> static double cost(int count, Call call) {
    double rounds[11];
    for (double &round : rounds) {
        cudaDeviceSynchronize();
        const double start = cpu_nanoseconds();
        for (int i = 0; i < count; i++) call();
        round = (cpu_nanoseconds() - start) / count;
    }
    std::sort(rounds, rounds + 11);
    return rounds[5];
}

int main() {
    float *x;
    int device;
    cudaMalloc(&x, 4);
    const double launch = cost(10000, [&] { nothing<<<1, 32>>>(0, {}, x); });
    const double local = cost(1000000, [&] { cudaGetDevice(&device); });
    printf("%f %f\n", launch, local);
    return cudaGetLastError() || cudaDeviceSynchronize();
}
