// The CUDA device from the inside.
#pragma once

#include "runtime/cuda/timer.h"
#include "runtime/device/device.h"
#include "support/nvidia/driver.h"

enum { CUDA_STAGING_BUFFERS = 64 };

typedef struct cuda_device {
    wick_device base;
    CUcontext context;
    int sm_arch;
    bool overlaps_launches;
    bool has_pools;      // Memory can be allocated and freed in stream order.
    CUstream own_stream; // For work that must stay out of the caller's.

    pthread_mutex_t lock; // Guards the spare workspaces and the staging buffers.
    struct cuda_workspace *spares;
    struct staging {
        void *memory; // Pinned, so that a copy from it never waits.
        size_t bytes;
        CUevent copied;
    } staging[CUDA_STAGING_BUFFERS];
    size_t staging_count, next_to_wait_for;

    _Atomic(struct cuda_workspace *) orphans; // Of captured graphs that have been destroyed.
    cuda_timer timer;
} cuda_device;

// A stretch of calls into the driver, with the device's context current.
typedef struct visit {
    bool pushed, relaxed;
    CUstreamCaptureMode mode;
} visit;

// `relaxed` permits calls that are no part of a capture which may be under way.
wick_status visit_begin(const cuda_device *device, bool relaxed, visit *out);
// Returns `status`, for the caller to return.
wick_status visit_end(visit *ended, wick_status status);

#define TRY_CUDA(function, ...) TRY(cuda_check(cuda_##function(__VA_ARGS__), "cu" #function))

// The body of a function that returns what `call` does, within a visit.
#define RETURN_VISITING(device, relaxed, call)                                                     \
    do {                                                                                           \
        visit visit_;                                                                              \
        TRY(visit_begin((const cuda_device *)(device), relaxed, &visit_));                         \
        return visit_end(&visit_, call);                                                           \
    } while (0)

// Launches CUDA_THREADS threads a block. Where the GPU can, the blocks are placed while the
// stream's previous kernel is still running, so the kernel must begin with await_previous_kernel
// (prelude.cuh).
wick_status cuda_launch(const cuda_device *device, CUfunction function, unsigned blocks,
                        void **parameters, CUstream stream);

// workspace.c
wick_status cuda_open_workspace(wick_device *device, size_t bytes, size_t zeroed,
                                wick_stream stream, workspace **out_workspace);
wick_status cuda_wrap_workspace(wick_device *device, void *memory, size_t zeroed,
                                wick_stream stream, workspace **out_workspace);
void cuda_close_workspace(wick_device *device, workspace *space);
bool cuda_is_capturing(wick_device *device, wick_stream stream);
wick_status cuda_write_workspace(wick_device *device, workspace *space, size_t offset,
                                 const void *from, size_t bytes, wick_stream stream);
wick_status cuda_enter_workspace(wick_device *device, workspace *space, wick_stream stream);
wick_status cuda_leave_workspace(wick_device *device, workspace *space, wick_stream stream);
