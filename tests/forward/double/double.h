// A test double of NVIDIA's libraries, for a worker to load. It keeps memory, runs streams and logs
// calls, but computes almost nothing: it is no evidence that a model trains.
//
// DOUBLE_LOG names the log, and DOUBLE_DRIVER_VERSION changes the version that it claims.
// DOUBLE_FAULT is the status of a failed assertion. After a process's first module,
// DOUBLE_FULL_LOADS loads fail for lack of memory.
// DOUBLE_ALGORITHM is part of the only algorithm that cuBLASLt accepts for a product.
// With DOUBLE_NO_VALUE_WAITS, a stream cannot wait for a value in memory.
// DOUBLE_BOARDS names a file through which processes share the GPUs' memory (boards.c), and
// DOUBLE_CANNOT_MAP makes GPUs that have no virtual memory management.
// With DOUBLE_CANNOT_EXPORT, none of their memory can be made for another process.
// With DOUBLE_NO_TRACING, CUPTI lacks its privileges.
// What queued work may still refer to, such as a stream or a module, is never freed.
#ifndef DOUBLE_H
#define DOUBLE_H

#include <cuda.h>
#include <library_types.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult tried = (call);                                                                   \
        if (tried) return tried;                                                                   \
    } while (0)

enum { DEVICES = 2, SM = 90, FIRST_BUS = 0x10 };
#define DEVICE_MEMORY ((size_t)4 << 30)

static inline void *zeroed(size_t size) {
    void *memory = calloc(1, size + 1);
    if (!memory) abort();
    return memory;
}

static inline void *duplicate(const void *data, size_t size) {
    return size ? memcpy(zeroed(size), data, size) : zeroed(0);
}

static inline int number_in(const char *variable, int otherwise) {
    const char *digits = getenv(variable);
    return digits ? (int)strtol(digits, NULL, 10) : otherwise;
}

// ---- log.c ----

// Writes a line: the function, then words of the form key=value.
__attribute__((format(printf, 2, 3))) void note(const char *function, const char *format, ...);
#define NOTE(...) note(__func__, __VA_ARGS__)

// ---- errors.c ----

// To the callback of the driver's log.
void complain(const char *message);

// ---- devices.c ----

struct CUctx_st {
    int board; // Its number before CUDA_VISIBLE_DEVICES.
    _Atomic CUresult fault;
    CUstream legacy;
};

extern const char *const board_names[DEVICES], *const board_uuids[DEVICES];
extern _Thread_local CUcontext current;

CUcontext context_of(CUdevice device); // NULL if there is no such device.

// Fails if this thread has no context, or a kernel has faulted in it.
CUresult check_context(void);

// ---- boards.c ----

size_t board_free(int board);
// False, and nothing is taken, if the board lacks the memory.
bool board_take(int board, size_t size);
void board_give_back(int board, size_t size);

// ---- allocations.c ----

// Where those bytes of device or pinned memory are kept. NULL unless one allocation holds them all.
void *reach(CUdeviceptr address, size_t size);
bool is_on_device(const void *address);
bool is_pageable(const void *address);
CUcontext owner_of(const void *address);
// As memset, but whole pages of zeros take no memory.
void fill_bytes(char *to, int value, size_t size);

// ---- memory.c ----

size_t size_of_type(cudaDataType type);

// ---- shared_events.c ----

// It lies in memory that processes share, and counts its records.
typedef struct shared_event {
    CUipcEventHandle handle;
    _Atomic uint64_t recorded, passed;
} shared_event;

typedef struct shared_record {
    shared_event *event;
    uint64_t number;
} shared_record;

shared_event *shared_event_create(void);
shared_event *shared_event_open(const CUipcEventHandle *handle); // Or NULL.
// Work for a stream, whose data is a shared_record.
CUresult shared_event_pass(const void *data);
CUresult shared_event_await(const void *data);

// ---- streams.c ----

// An error is a fault, and sticks.
typedef CUresult work_function(const void *data);

// Queues or captures a call of `run` on a copy of the data. `run` may be NULL.
CUresult submit(CUstream stream, work_function *run, const void *data, size_t size);
int stream_number(CUstream stream); // 0 for the legacy stream.
bool is_capturing(CUstream stream);
// For calls such as cuMemAlloc, which only a relaxed capture allows.
CUresult check_unsafe_call(void);
void drain(CUcontext context);

CUgraphNode add_to_graph(CUgraph graph, work_function *run, const void *data, size_t size);
void *data_of_node(CUgraphNode node);
CUresult submit_graph(CUgraph graph, CUgraphExec executable, CUstream stream);

// ---- nodes.c ----

work_function built_node; // It marks a node that was not captured.
CUresult submit_built(const void *data, CUgraphExec executable, CUstream stream);
void forget_edits(CUgraphExec executable);

// ---- modules.c and kernels.c ----

enum { MAX_PARAMETERS = 256, MAX_ARGUMENT_BYTES = 32764 };

typedef struct launch {
    CUmodule module;
    size_t threads, count;
    uint16_t starts[MAX_PARAMETERS + 1]; // The arguments lie end to end, with no padding.
    unsigned char bytes[MAX_ARGUMENT_BYTES];
} launch;

// What stands in for the kernel, given a `launch`. NULL for most.
work_function *host_kernel(const char *name);
// The module's variable whose symbol holds that word.
void *module_variable(CUmodule module, const char *word);

// ---- cupti.c ----

// They bracket the submitting of a kernel.
void *trace_launch(const CUlaunchConfig *shape, const char *name);
CUresult trace_end(CUstream stream, void *traced);

// ---- blas.c ----

// d = alpha a b + beta c + bias, in column-major float32. The pointers are the device's.
typedef struct product {
    bool turns_a, turns_b;
    int64_t m, n, k, lda, ldb, ldc, ldd;
    float alpha, beta;
    const void *device_alpha, *device_beta, *a, *b, *c, *d, *bias;
} product;

work_function multiply;

#endif
