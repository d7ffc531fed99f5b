// The kernels of ../programs/kernels.cuh, carried out on the host.
#include "double.h"

#include "runtime/cuda/copies.h"

#include <stdio.h>
#include <unistd.h>

static void *read_argument(const launch *job, int index, void *out) {
    return memcpy(out, job->bytes + job->starts[index],
                  job->starts[index + 1] - job->starts[index]);
}

#define ARGUMENT(type, index) (*(type *)read_argument(data, index, &(type){0}))
#define POINTER(index, size) reach(ARGUMENT(CUdeviceptr, index), size)

static CUresult scale(const void *data) {
    size_t count = ARGUMENT(int, 2), threads = ((const launch *)data)->threads;
    if (count > threads) count = threads;
    float *values = POINTER(0, count * sizeof(float)), factor = ARGUMENT(float, 1);
    if (!values) return CUDA_ERROR_ILLEGAL_ADDRESS;
    for (size_t i = 0; i < count; i++) values[i] *= factor;
    return CUDA_SUCCESS;
}

static CUresult add(const void *data) {
    int *total = POINTER(0, sizeof(int));
    if (!total) return CUDA_ERROR_ILLEGAL_ADDRESS;
    *total += ARGUMENT(int, 1);
    return CUDA_SUCCESS;
}

static CUresult nap(const void *data) {
    usleep(1000 * ARGUMENT(int, 0));
    return CUDA_SUCCESS;
}

static CUresult echo(const void *data) {
    const launch *job = data;
    size_t size = job->starts[job->count] - job->starts[1];
    void *out = POINTER(0, size);
    if (!out) return CUDA_ERROR_ILLEGAL_ADDRESS;
    memcpy(out, job->bytes + job->starts[1], size);
    return CUDA_SUCCESS;
}

static CUresult read_tag(const void *data) {
    int *out = POINTER(0, sizeof(int));
    const int *tag = module_variable(((const launch *)data)->module, "tag");
    if (!out || !tag) return CUDA_ERROR_ILLEGAL_ADDRESS;
    *out = *tag;
    return CUDA_SUCCESS;
}

static CUresult say(const void *data) {
    printf("the kernel says %d\n", ARGUMENT(int, 0));
    return CUDA_SUCCESS;
}

static CUresult insist(const void *data) {
    if (ARGUMENT(int, 0)) return CUDA_SUCCESS;
    fputs("block: [0,0,0], thread: [0,0,0] Assertion `truth` failed.\n", stderr);
    const char *chosen = getenv("DOUBLE_FAULT");
    return chosen ? atoi(chosen) : CUDA_ERROR_ASSERT;
}

// The one kernel of wick's own that is carried out, so that a replay has true values.
static CUresult replay_copies(const void *data) {
    const copy_table *table = &ARGUMENT(copy_table, 0);
    for (unsigned i = 0; i < table->count; i++) {
        const size_t bytes = table->each[i].bytes;
        void *to = reach((uintptr_t)table->each[i].to, bytes);
        const void *from = reach((uintptr_t)table->each[i].from, bytes);
        if (!to || !from) return CUDA_ERROR_ILLEGAL_ADDRESS;
        memcpy(to, from, bytes);
    }
    return CUDA_SUCCESS;
}

work_function *host_kernel(const char *name) {
    static const struct {
        const char *name;
        work_function *run;
    } known[] = {{"scale", scale},       {"add", add},
                 {"nap", nap},           {"echo", echo},
                 {"read_tag", read_tag}, {"say", say},
                 {"insist", insist},     {"wick_replay_copies", replay_copies}};
    size_t length = strlen(name);
    if (!strncmp(name, "_Z", 2)) length = strtoul(name + 2, (char **)&name, 10);
    for (size_t i = 0; i < COUNT(known); i++)
        if (strlen(known[i].name) == length && !memcmp(name, known[i].name, length))
            return known[i].run;
    return NULL;
}
