#include "runtime/bandwidth/probe.h"

#include "runtime/device/device.h"
#include "runtime/remote/protocol.h"
#include "runtime/remote/remote.h"

int probe_tunings(const wick_device *device) {
    return device->kind == kDLCPU ? CPU_PROBE_TUNINGS : CUDA_PROBE_TUNINGS;
}

wick_status probe_run(bandwidth_probe *job) {
    channel *line = remote_channel(job->device);
    if (!line) return job->device->kind == kDLCPU ? probe_cpu(job) : probe_cuda(job);
    text *out = channel_begin(line, REMOTE_PROBE, 0);
    PUT_EACH(uint8_t, out, job->reads, job->updates, job->writes, job->tuning);
    PUT_EACH(uint64_t, out, (uintptr_t)job->memory, job->bytes, job->pitch);
    return channel_end(line, NULL, 0, NULL);
}
