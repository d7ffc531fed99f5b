#include "runtime/cuda/replay.h"

#include "runtime/cuda/context.h"
#include "runtime/cuda/copies.h"
#include "runtime/cuda/image.h"
#include "runtime/cuda/tiling.h"
#include "runtime/device/faults.h"
#include "support/base/numbers.h"

#include <stdlib.h>

extern const char cuda_copies[]; // The text of copies.cuh.

_Static_assert((int)COPY_THREADS == CUDA_THREADS, "cuda_launch gives a block that many threads");

static const cuda_device *gpu_of(const recorder *self) {
    return (const cuda_device *)self->device;
}

// ---- Capturing ----

static wick_status equip(recorder *fresh) {
    void *image;
    TRY(cuda_image_of_source(cuda_copies, gpu_of(fresh)->sm_arch, false, &image));
    CUmodule module;
    const CUresult loaded = cuda_ModuleLoadData(&module, image);
    free(image);
    TRY(cuda_check(loaded, "loading a kernel"));
    TRY_CUDA(ModuleGetFunction, &fresh->copy_kernel, module, "wick_replay_copies");
    TRY_CUDA(StreamCreate, &fresh->capture_stream, CU_STREAM_NON_BLOCKING);
    for (int i = 0; i < RECORDER_SIDE_STREAMS; i++)
        TRY_CUDA(StreamCreate, &fresh->side_streams[i], CU_STREAM_NON_BLOCKING);
    return WICK_OK;
}

static wick_status equip_in_context(recorder *fresh) {
    RETURN_IN_CONTEXT(fresh->device, true, equip(fresh));
}

wick_status recorder_create(wick_device *gpu, wick_stream replay_stream, recorder **out_recorder) {
    recorder *fresh = malloc(sizeof *fresh);
    if (!fresh) return FAIL_NO_MEMORY();
    *fresh = (recorder){.device = gpu, .replay_stream = replay_stream};
    const wick_status status = equip_in_context(fresh);
    if (status != WICK_OK) {
        free(fresh);
        return status;
    }
    pthread_mutex_init(&fresh->lock, NULL);
    *out_recorder = fresh;
    return WICK_OK;
}

// The other modes would forbid the program's other threads, or this one's allocator, to allocate.
static wick_status begin_here(recorder *self) {
    TRY_CUDA(StreamBeginCapture, self->capture_stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    self->counts = (capture_counts){0};
    thread_capture = &self->counts;
    return WICK_OK;
}

wick_status recorder_begin(recorder *self) {
    RETURN_IN_CONTEXT(self->device, false, begin_here(self));
}

static wick_status end_here(recorder *self, recording *out_recording) {
    CUgraph captured;
    TRY_CUDA(StreamEndCapture, self->capture_stream, &captured);
    CUresult result = CUDA_SUCCESS;
    if (out_recording) {
        CUgraphExec graph;
        result = cuda_GraphInstantiateWithFlags(&graph, captured, 0);
        if (result == CUDA_SUCCESS) *out_recording = (recording){self, graph, self->counts};
    }
    cuda_GraphDestroy(captured);
    return cuda_check(result, "cuGraphInstantiate");
}

wick_status recorder_end(recorder *self, recording *out_recording) {
    thread_capture = NULL;
    cuda_stop_sharing_workspaces();
    RETURN_IN_CONTEXT(self->device, true, end_here(self, out_recording));
}

wick_status recorder_wait(const recorder *self) {
    if (cuda_is_capturing(self->device, self->replay_stream)) return WICK_OK;
    RETURN_IN_CONTEXT(
        self->device, true,
        cuda_check(cuda_StreamSynchronize(self->replay_stream), "cuStreamSynchronize"));
}

// ---- Replaying ----

wick_status recorder_copy(const recorder *self, device_copies all) {
    for (size_t first = 0; first < all.count; first += COPIES_A_LAUNCH) {
        copy_table table = {.count = min_i64((int64_t)(all.count - first), COPIES_A_LAUNCH)};
        unsigned blocks = 0;
        for (unsigned i = 0; i < table.count; i++) {
            const device_copy *own = &all.each[first + i];
            blocks += divide_up(max_i64(own->bytes, 1), COPY_BYTES_A_BLOCK);
            table.each[i].to = own->to;
            table.each[i].from = own->from;
            table.each[i].bytes = own->bytes;
            table.each[i].end_block = blocks;
        }
        void *parameters[] = {&table};
        TRY(cuda_launch(gpu_of(self), self->copy_kernel, blocks, parameters, self->replay_stream));
    }
    return WICK_OK;
}

static wick_status launch_here(const recording *self, device_copies before, device_copies after) {
    TRY(recorder_copy(self->maker, before));
    TRY_CUDA(GraphLaunch, self->graph, self->maker->replay_stream);
    atomic_fetch_add_explicit(&process_counts.launches, self->counts.launches,
                              memory_order_relaxed);
    return recorder_copy(self->maker, after);
}

static wick_status launch_in_context(const recording *self, device_copies before,
                                     device_copies after) {
    RETURN_IN_CONTEXT(self->maker->device, false, launch_here(self, before, after));
}

wick_status recording_launch(const recording *self, device_copies before, device_copies after) {
    TRY(fault_report_before_call(self->maker->device));
    pthread_mutex_lock(&self->maker->lock);
    const wick_status status = launch_in_context(self, before, after);
    pthread_mutex_unlock(&self->maker->lock);
    return status;
}

void recording_release(const recording *self) {
    context_scope call;
    if (device_enter(gpu_of(self->maker), true, &call) != WICK_OK) return;
    cuda_GraphExecDestroy(self->graph);
    context_leave(&call, WICK_OK);
}
