// A remote device joins a profile at the first call that goes to it, so any other is left alone.
#include "net/session/client_profile.h"
#include "runtime/remote/device.h"

void leave_profile(remote_device *device) {
    pthread_mutex_lock(&device->profiling);
    worker_profile_gather(device->line, device->base.name, &device->events);
    pthread_mutex_unlock(&device->profiling);
}

static void collect(void *device, wick_profile *profile) {
    (void)profile;
    leave_profile(device);
    wick_device_close(device);
}

void join_profile(remote_device *device) {
    pthread_mutex_lock(&device->profiling);
    merge *job = &device->events;
    if (!job->profile && (job->profile = profile_enlist(collect, device))) {
        device_retain(&device->base);
        const uint32_t generation = job->profile->generation;
        worker_profile_start(device->line, job);
        device->profiled = generation;
    }
    pthread_mutex_unlock(&device->profiling);
}
