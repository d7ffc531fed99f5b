#include "tools/measure/streams.h"

#include "runtime/device/device.h"
#include "runtime/remote/protocol.h"
#include "runtime/remote/remote.h"

int stream_tunings(const wick_device *device) {
    return device->kind == kDLCPU ? CPU_STREAM_TUNINGS : CUDA_STREAM_TUNINGS;
}

wick_status stream_run(streams *job) {
    channel *line = remote_channel(job->device);
    if (!line) return job->device->kind == kDLCPU ? cpu_stream(job) : cuda_stream(job);
    text *out = channel_begin(line, MESSAGE_STREAM, 0);
    put_u8(out, job->reads), put_u8(out, job->updates), put_u8(out, job->writes),
        put_u8(out, job->tuning);
    put_u64(out, (uintptr_t)job->memory), put_u64(out, job->bytes), put_u64(out, job->pitch);
    return channel_end(line, NULL, 0, NULL);
}
