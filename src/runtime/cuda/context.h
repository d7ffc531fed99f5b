// The CUDA device from the inside.
#pragma once

#include "runtime/device/device.h"
#include "support/nvidia/context.h"
#include "support/profile/gpu_timer.h"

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
    gpu_timer timer;
} cuda_device;

static inline wick_status device_enter(const cuda_device *device, bool relaxed,
                                       context_scope *out) {
    return context_enter(device->context, device->base.dlpack.device_id, relaxed, out);
}

// The body of a function that returns what `call` does, with the device's context current.
#define RETURN_IN_CONTEXT(device, relaxed, call)                                                   \
    do {                                                                                           \
        context_scope scope_;                                                                      \
        TRY(device_enter((const cuda_device *)(device), relaxed, &scope_));                        \
        return context_leave(&scope_, call);                                                       \
    } while (0)

// Launches CUDA_THREADS threads a block. Where the GPU can, the blocks are placed while the
// stream's previous kernel is still running, so the kernel must begin with await_previous_kernel
// (prelude.cuh).
wick_status cuda_launch(const cuda_device *device, CUfunction function, unsigned blocks,
                        void **parameters, CUstream stream);

// workspace.c
workspace_opener cuda_open_workspace, cuda_share_workspace;
// For the end of a capture of wick's own: later calls share none of its workspaces.
void cuda_stop_sharing_workspaces(void);
wick_status cuda_wrap_workspace(wick_device *device, void *memory, size_t zeroed,
                                wick_stream stream, workspace **out_workspace);
void cuda_close_workspace(wick_device *device, workspace *space);
bool cuda_is_capturing(wick_device *device, wick_stream stream);
wick_status cuda_write_workspace(wick_device *device, workspace *space, size_t offset,
                                 const void *from, size_t bytes, wick_stream stream);
wick_status cuda_enter_workspace(wick_device *device, workspace *space, wick_stream stream);
wick_status cuda_leave_workspace(wick_device *device, workspace *space, wick_stream stream);
