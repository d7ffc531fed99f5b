// Copies a replay's arguments in, or its results out. A launch costs more than these copies do, so
// they share one.
#include "runtime/cuda/copies.h"

typedef copy_table launch; // What every kernel of wick's calls its one argument.

extern "C" __global__ __launch_bounds__(COPY_THREADS) void wick_replay_copies(
    const __grid_constant__ launch table) {
    unsigned low = 0, high = table.count - 1;
    while (low < high) {
        const unsigned middle = (low + high) / 2;
        if (blockIdx.x < table.each[middle].end_block) high = middle;
        else low = middle + 1;
    }
    const unsigned block = blockIdx.x - (low ? table.each[low - 1].end_block : 0);
    char *const to = table.each[low].to;
    const char *const from = table.each[low].from;
    const unsigned bytes = table.each[low].bytes;
    const unsigned unaligned = -(unsigned)(unsigned long long)from % COPY_VECTOR_BYTES;
    const unsigned head = unaligned < bytes ? unaligned : bytes;
    const unsigned vectors = (bytes - head) / COPY_VECTOR_BYTES;
    const unsigned tail = head + vectors * COPY_VECTOR_BYTES;
    const unsigned first = block * COPY_THREADS * COPY_VECTORS_A_THREAD + threadIdx.x;
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    uint4 held[COPY_VECTORS_A_THREAD];
#pragma unroll
    for (int i = 0; i < COPY_VECTORS_A_THREAD; i++)
        if (first + i * COPY_THREADS < vectors)
            held[i] = ((const uint4 *)(from + head))[first + i * COPY_THREADS];
#pragma unroll
    for (int i = 0; i < COPY_VECTORS_A_THREAD; i++)
        if (first + i * COPY_THREADS < vectors)
            ((uint4 *)(to + head))[first + i * COPY_THREADS] = held[i];
    if (first < head) to[first] = from[first];
    if (first < bytes - tail) to[tail + first] = from[tail + first];
}
