// Workspaces on a GPU: allocated, written and freed in stream order, or owned by a captured graph.
#include "runtime/cuda/context.h"
#include "support/base/numbers.h"

#include <stdlib.h>

// The driver's stream-ordered pool takes 32 MB at a time. So the small blocks that most calls need
// are plain allocations, which are kept for later bindings because freeing one would wait for the
// GPU.
enum { SMALLEST_STAGING_BYTES = 64 << 10, SMALLEST_BLOCK = 4 << 10, LARGEST_KEPT_BLOCK = 4 << 20 };

typedef struct cuda_workspace {
    workspace base;
    cuda_device *device;
    size_t bytes;
    CUstream stream; // Of the latest run,
    CUevent done;    // and its end.
    bool is_captured;
    bool is_lent; // The memory is the caller's, for one run, so there is nothing to order or free.
    // A captured one has its binding and its graph, and its capture too while that shares it.
    atomic_int owners;
    CUstream shared_on; // If it is shared: the stream that is being captured,
    size_t zeroed;      // and the bytes that every run leaves as 0.
    struct cuda_workspace *next;
} cuda_workspace;

static CUdeviceptr address_of(const workspace *space) {
    return (uintptr_t)space->base;
}

static bool is_pooled(const cuda_workspace *space) {
    return space->bytes > LARGEST_KEPT_BLOCK && space->device->has_pools;
}

// The caller's stream may be gone by now, so the device's own waits for the last run.
static void destroy(cuda_workspace *space) {
    if (space->base.base && is_pooled(space)) {
        cuda_StreamWaitEvent(space->device->own_stream, space->done, 0);
        cuda_MemFreeAsync(address_of(&space->base), space->device->own_stream);
    } else if (space->base.base) {
        cuda_EventSynchronize(space->done);
        cuda_MemFree(address_of(&space->base));
    }
    if (space->done) cuda_EventDestroy(space->done);
    free(space);
}

static void retire(cuda_workspace *space) {
    cuda_device *device = space->device;
    if (!space->base.base || space->bytes > LARGEST_KEPT_BLOCK) return destroy(space);
    pthread_mutex_lock(&device->lock);
    space->next = device->spares;
    device->spares = space;
    pthread_mutex_unlock(&device->lock);
}

static void free_spares(cuda_device *device) {
    pthread_mutex_lock(&device->lock);
    cuda_workspace *space = device->spares;
    device->spares = NULL;
    pthread_mutex_unlock(&device->lock);
    for (cuda_workspace *next; space; space = next) {
        next = space->next;
        destroy(space);
    }
}

// One of that size that no binding has. Its last run may still be queued.
static cuda_workspace *take_spare(cuda_device *device, size_t bytes) {
    pthread_mutex_lock(&device->lock);
    cuda_workspace **link = &device->spares;
    while (*link && (*link)->bytes != bytes) link = &(*link)->next;
    cuda_workspace *found = *link;
    if (found) *link = found->next;
    pthread_mutex_unlock(&device->lock);
    return found;
}

// The driver calls this once the graph is destroyed and its replays are over. It forbids CUDA calls
// here, so the memory is retired when a workspace is next closed.
static void disown(void *captured) {
    cuda_workspace *space = captured;
    if (--space->owners > 0) return;
    space->next = space->device->orphans;
    while (!atomic_compare_exchange_weak(&space->device->orphans, &space->next, space)) continue;
}

static void free_orphans(cuda_device *device) {
    for (cuda_workspace *next, *space = atomic_exchange(&device->orphans, NULL); space;
         space = next) {
        next = space->next;
        retire(space);
    }
}

static wick_status give_to_graph(cuda_workspace *space, CUgraph graph) {
    CUuserObject owner;
    TRY_CUDA(UserObjectCreate, &owner, space, disown, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    space->owners++;
    if (thread_capture) thread_capture->workspace_bytes += space->bytes;
    const CUresult result = cuda_GraphRetainUserObject(graph, owner, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (result != CUDA_SUCCESS) cuda_UserObjectRelease(owner, 1);
    return cuda_check(result, "cuGraphRetainUserObject");
}

static CUresult allocate(const cuda_workspace *space, CUdeviceptr *out_memory) {
    return is_pooled(space) ? cuda_MemAllocAsync(out_memory, space->bytes, space->stream)
                            : cuda_MemAlloc(out_memory, space->bytes);
}

// Freeing waits for the GPU, which a capture does not allow.
static wick_status allocate_making_room(const cuda_workspace *space, CUdeviceptr *out_memory) {
    CUresult result = allocate(space, out_memory);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && !space->is_captured) {
        free_orphans(space->device);
        free_spares(space->device);
        result = allocate(space, out_memory);
    }
    TRY_IN(cuda_check(result, "allocating"), "%zu bytes of tables and temporaries", space->bytes);
    return WICK_OK;
}

static wick_status prepare(cuda_workspace *space, size_t zeroed, CUstream stream) {
    CUstreamCaptureStatus capture;
    CUgraph graph = NULL;
    TRY_CUDA(StreamGetCaptureInfo, stream, &capture, NULL, &graph, NULL, NULL);
    space->is_captured = capture != CU_STREAM_CAPTURE_STATUS_NONE;
    space->stream = space->is_captured ? space->device->own_stream : stream;

    CUdeviceptr memory = address_of(&space->base);
    if (!space->done) TRY_CUDA(EventCreate, &space->done, CU_EVENT_DISABLE_TIMING);
    if (memory)
        TRY_CUDA(StreamWaitEvent, space->stream, space->done, 0);
    else
        TRY(allocate_making_room(space, &memory));
    space->base.base = (char *)(uintptr_t)memory;
    if (zeroed) TRY_CUDA(MemsetD8Async, memory, 0, zeroed, space->stream);
    TRY_CUDA(EventRecord, space->done, space->stream);
    return space->is_captured ? give_to_graph(space, graph) : WICK_OK;
}

static size_t block_for(size_t bytes) {
    if (bytes > LARGEST_KEPT_BLOCK) return bytes;
    return power_of_two_above(max_i64((int64_t)bytes, SMALLEST_BLOCK));
}

wick_status cuda_open_workspace(wick_device *device, size_t bytes, size_t zeroed,
                                wick_stream stream, workspace **out_workspace) {
    bytes = block_for(bytes);
    cuda_workspace *space = take_spare((cuda_device *)device, bytes);
    if (!space) space = calloc(1, sizeof *space);
    if (!space) return FAIL_NO_MEMORY();
    space->device = (cuda_device *)device;
    space->bytes = bytes;
    space->owners = 1;
    context_scope call;
    wick_status status = device_enter(space->device, true, &call);
    if (status == WICK_OK) status = context_leave(&call, prepare(space, zeroed, stream));
    if (status != WICK_OK) {
        cuda_close_workspace(device, &space->base);
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): closing put it on the atomic list of orphans.
        return status;
    }
    *out_workspace = &space->base;
    return WICK_OK;
}

// Those of this thread's capture. The calls on one stream never overlap, so they can take turns in
// one workspace, which spares the capture an allocation and a wait for each.
static _Thread_local cuda_workspace *shared_workspaces;

wick_status cuda_share_workspace(wick_device *device, size_t bytes, size_t zeroed,
                                 wick_stream stream, workspace **out_workspace) {
    for (cuda_workspace *space = shared_workspaces; space; space = space->next) {
        const bool is_alike = space->bytes == block_for(bytes) && space->zeroed == zeroed;
        if (!is_alike || space->shared_on != stream) continue;
        space->owners++;
        *out_workspace = &space->base;
        return WICK_OK;
    }
    TRY(cuda_open_workspace(device, bytes, zeroed, stream, out_workspace));
    cuda_workspace *fresh = (cuda_workspace *)*out_workspace;
    if (!fresh->is_captured) return WICK_OK;
    fresh->owners++;
    fresh->shared_on = stream;
    fresh->zeroed = zeroed;
    fresh->next = shared_workspaces;
    shared_workspaces = fresh;
    return WICK_OK;
}

void cuda_stop_sharing_workspaces(void) {
    while (shared_workspaces) {
        cuda_workspace *space = shared_workspaces;
        shared_workspaces = space->next;
        disown(space);
    }
}

static wick_status zero(wick_device *device, void *memory, size_t bytes, CUstream stream) {
    RETURN_IN_CONTEXT(
        device, false,
        cuda_check(cuda_MemsetD8Async((uintptr_t)memory, 0, bytes, stream), "cuMemsetD8Async"));
}

wick_status cuda_wrap_workspace(wick_device *device, void *memory, size_t zeroed,
                                wick_stream stream, workspace **out_workspace) {
    if (zeroed) TRY(zero(device, memory, zeroed, stream));
    cuda_workspace *space = malloc(sizeof *space);
    if (!space) return FAIL_NO_MEMORY();
    *space = (cuda_workspace){.base = {memory}, .device = (cuda_device *)device, .is_lent = true};
    *out_workspace = &space->base;
    return WICK_OK;
}

void cuda_close_workspace(wick_device *device, workspace *space) {
    if (((cuda_workspace *)space)->is_lent) return free(space);
    disown(space);
    context_scope call;
    if (device_enter((cuda_device *)device, true, &call) != WICK_OK) return;
    free_orphans((cuda_device *)device);
    context_leave(&call, WICK_OK);
}

bool cuda_is_capturing(wick_device *device, wick_stream stream) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    context_scope call;
    if (!stream || device_enter((cuda_device *)device, false, &call) != WICK_OK) return false;
    cuda_StreamIsCapturing(stream, &capture);
    context_leave(&call, WICK_OK);
    return capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

// An idle buffer, or a new one. Only a host that has run this many uploads ahead has to wait.
static wick_status find_staging(cuda_device *device, size_t bytes, struct staging **out) {
    struct staging *found = device->staging, *const end = found + device->staging_count;
    while (found < end && (found->bytes < bytes || cuda_EventQuery(found->copied) != CUDA_SUCCESS))
        found++;
    if (found == device->staging + CUDA_STAGING_BUFFERS) {
        found = &device->staging[device->next_to_wait_for++ % CUDA_STAGING_BUFFERS];
        TRY_CUDA(EventSynchronize, found->copied);
    } else if (found == end) {
        TRY_CUDA(EventCreate, &found->copied, CU_EVENT_DISABLE_TIMING);
        device->staging_count++;
    }
    if (found->bytes < bytes) {
        if (found->memory) cuda_MemFreeHost(found->memory);
        *found = (struct staging){.copied = found->copied};
        const size_t rounded = power_of_two_above(max_i64((int64_t)bytes, SMALLEST_STAGING_BYTES));
        TRY_CUDA(MemHostAlloc, &found->memory, rounded, 0);
        found->bytes = rounded;
    }
    *out = found;
    return WICK_OK;
}

static wick_status upload_staged(cuda_device *device, CUdeviceptr to, const void *from,
                                 size_t bytes, CUstream stream) {
    struct staging *buffer;
    TRY(find_staging(device, bytes, &buffer));
    TRY_CUDA(MemcpyHtoDAsync, to, memcpy(buffer->memory, from, bytes), bytes, stream);
    TRY_CUDA(EventRecord, buffer->copied, stream);
    return WICK_OK;
}

static wick_status upload(cuda_workspace *space, size_t offset, const void *from, size_t bytes,
                          CUstream stream) {
    cuda_device *device = space->device;
    pthread_mutex_lock(&device->lock);
    const wick_status status = upload_staged(device, address_of(&space->base) + offset, from, bytes,
                                             space->is_captured ? device->own_stream : stream);
    pthread_mutex_unlock(&device->lock);
    return status;
}

wick_status cuda_write_workspace(wick_device *device, workspace *space, size_t offset,
                                 const void *from, size_t bytes, wick_stream stream) {
    RETURN_IN_CONTEXT(device, true, upload((cuda_workspace *)space, offset, from, bytes, stream));
}

wick_status cuda_enter_workspace(wick_device *device, workspace *space, wick_stream stream) {
    cuda_workspace *own = (cuda_workspace *)space;
    if (own->is_captured || own->is_lent) return WICK_OK;
    // The per-thread stream's one handle stands for many streams.
    if (stream == own->stream && stream != CU_STREAM_PER_THREAD) return WICK_OK;
    own->stream = stream;
    RETURN_IN_CONTEXT(device, false,
                      cuda_check(cuda_StreamWaitEvent(stream, own->done, 0), "cuStreamWaitEvent"));
}

wick_status cuda_leave_workspace(wick_device *device, workspace *space, wick_stream stream) {
    const cuda_workspace *own = (cuda_workspace *)space;
    if (own->is_lent) return WICK_OK;
    // The graph may be replayed on any stream, so its tables must be in place before the capture
    // ends.
    if (own->is_captured)
        RETURN_IN_CONTEXT(device, true,
                          cuda_check(cuda_StreamSynchronize(own->stream), "cuStreamSynchronize"));
    RETURN_IN_CONTEXT(device, false,
                      cuda_check(cuda_EventRecord(own->done, stream), "cuEventRecord"));
}
