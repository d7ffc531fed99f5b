#include "runtime/bandwidth/probe.h"
#include "runtime/cuda/context.h"
#include "support/base/text.h"
#include "support/cache/cache.h"
#include "support/nvidia/compile.h"

#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 256, VECTOR_BYTES = 16 };

// A tuning is the vectors to a thread: 1, 2 or 4. With nothing to write, a store that all but never
// happens keeps the loads alive.
static const char body[] =
    "extern \"C\" __global__ __launch_bounds__(256) void run(uint4 *memory, unsigned long long "
    "pitch) {\n"
    "    uint4 *at = memory + blockIdx.x * (256ULL * UNROLL) + threadIdx.x, sums[UNROLL];\n"
    "    unsigned seen = 0;\n"
    "#if __CUDA_ARCH__ >= 900\n"
    "    asm volatile(\"griddepcontrol.wait; griddepcontrol.launch_dependents;\" ::: \"memory\");\n"
    "#endif\n"
    "    _Pragma(\"unroll\") for (int u = 0; u < UNROLL; u++) {\n"
    "        sums[u] = make_uint4(threadIdx.x, blockIdx.x, u, 1);\n"
    "        _Pragma(\"unroll\") for (int i = 0; i < LOADS; i++) {\n"
    "            const uint4 v = at[i * pitch + u * 256];\n"
    "            sums[u].x += v.x, sums[u].y += v.y, sums[u].z += v.z, sums[u].w += v.w;\n"
    "        }\n"
    "        seen ^= sums[u].x ^ sums[u].y ^ sums[u].z ^ sums[u].w;\n"
    "    }\n"
    "    _Pragma(\"unroll\") for (int u = 0; u < UNROLL; u++)\n"
    "        _Pragma(\"unroll\") for (int i = READS; i < COUNT; i++) at[i * pitch + u * 256] = "
    "sums[u];\n"
    "    if (READS == COUNT && seen == 0x9e3779b9) at->x = seen;\n"
    "}\n";

static wick_status build(const cuda_device *device, const char *source, bool may_use_cache,
                         void **out_function) {
    char target[16];
    snprintf(target, sizeof target, "sm_%d", device->sm_arch);
    const cache_key key = cache_key_of((const char *const[]){target, source}, 2);
    void *image;
    size_t size;
    if (!may_use_cache || !cache_get(&key, &image, &size)) {
        TRY(nvrtc_compile(source, device->sm_arch, NULL, &image, &size));
        if (may_use_cache) cache_put(&key, image, size);
    }
    CUmodule module;
    const CUresult loaded = cuda_ModuleLoadData(&module, image);
    free(image);
    TRY(cuda_check(loaded, "cuModuleLoadData"));
    TRY_CUDA(ModuleGetFunction, (CUfunction *)out_function, module, "run");
    return WICK_OK;
}

wick_status cuda_build_plain_kernel(wick_device *device, const char *source, bool may_use_cache,
                                    void **out_function) {
    RETURN_IN_CONTEXT(device, false,
                      build((cuda_device *)device, source, may_use_cache, out_function));
}

wick_status probe_cuda(bandwidth_probe *job) {
    const int unroll = 1 << job->tuning, loads = job->reads + job->updates;
    if (!job->kernel) {
        text source = {0};
        text_print(&source, "enum { UNROLL = %d, READS = %d, LOADS = %d, COUNT = %d };\n%s", unroll,
                   job->reads, loads, loads + job->writes, body);
        wick_status status = text_status(&source);
        if (status == WICK_OK)
            status = cuda_build_plain_kernel(job->device, source.data, true, &job->kernel);
        text_release(&source);
        TRY(status);
    }
    uint64_t pitch = job->pitch / VECTOR_BYTES;
    void *parameters[] = {&job->memory, &pitch};
    const unsigned blocks = job->bytes / VECTOR_BYTES / THREADS / unroll;
    return cuda_launch((cuda_device *)job->device, job->kernel, blocks, parameters, NULL);
}
