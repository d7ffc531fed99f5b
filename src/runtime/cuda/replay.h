// Capturing work as a CUDA graph, and launching that between copies of its arguments and results.
#pragma once

#include "runtime/device/device.h"
#include "support/nvidia/driver.h"

enum { RECORDER_SIDE_STREAMS = 3 };

// It captures on a stream of its own, for replays on one stream of the caller's. Since they then
// never overlap, they can share their memory. Like a GPU's device, it lasts as long as the process.
typedef struct recorder {
    wick_device *device;
    CUstream capture_stream, replay_stream;
    CUstream side_streams[RECORDER_SIDE_STREAMS]; // For its branches, and captures beside it.
    CUfunction copy_kernel;
    pthread_mutex_t lock; // Keeps other replays from between a replay and its copies.
    capture_counts counts;
} recorder;

typedef struct recording {
    recorder *maker;
    CUgraphExec graph;
    capture_counts counts;
} recording;

// Unless it is of fewer than 16 bytes, the two addresses differ by a multiple of 16.
typedef struct device_copy {
    void *to;
    const void *from;
    uint32_t bytes;
} device_copy;

typedef struct device_copies {
    const device_copy *each;
    size_t count;
} device_copies;

wick_status recorder_create(wick_device *gpu, wick_stream replay_stream, recorder **out_recorder);
// One thread begins and ends a capture, and gives its work to `capture_stream` in between.
wick_status recorder_begin(recorder *self);
// It ends the capture even if it fails. With no `out_recording`, the work is thrown away.
wick_status recorder_end(recorder *self, recording *out_recording);
// Waits for the replays so far, unless the caller is capturing their stream.
wick_status recorder_wait(const recorder *self);

// In the order of the replays' stream.
wick_status recorder_copy(const recorder *self, device_copies all);
// It reports a bad element of an earlier call as any call does, before it has done anything.
wick_status recording_launch(const recording *self, device_copies before, device_copies after);
// Replays that are under way still finish.
void recording_release(const recording *self);
