#include "tools/measure/floor.h"

#include "runtime/device/device.h"

#include <math.h>

enum {
    CACHES_OF_MEMORY = 16, // The large probes' memory, in multiples of the last-level cache.
    SMALL_MEMORY = 16 << 20,
    LEAST_MEMORY = 256 << 20,
    MOST_MEMORY = 1 << 30,
    // A gap that keeps the arrays out of each other's cache sets, and leaves room to prefetch.
    STAGGER = 5 * 1024,
};

_Static_assert((int)CPU_PROBE_TUNINGS <= TIMED_AT_ONCE && (int)CUDA_PROBE_TUNINGS <= TIMED_AT_ONCE,
               "a device's tunings are timed together");

void floor_meter_release(floor_meter *meter) {
    sample_release(&meter->large.memory);
    sample_release(&meter->small.memory);
}

// Work that stays in a CPU's caches is compared with probes that are small enough to do so too.
static wick_status probe_set_for(floor_meter *meter, double bytes, probe_set **out) {
    const wick_device *device = meter->device;
    const bool is_small =
        device->kind == kDLCPU && bytes * (double)rotation_for(device, bytes) <= SMALL_MEMORY;
    *out = is_small ? &meter->small : &meter->large;
    sample *memory = &(*out)->memory;
    if (memory->tensor.data) return WICK_OK;
    const double large =
        fmin(fmax(CACHES_OF_MEMORY * (double)device->cache_bytes, LEAST_MEMORY), MOST_MEMORY);
    const shape floats = {1, {(is_small ? SMALL_MEMORY : (int64_t)large) / 4}};
    TRY(sample_create(memory, meter->device, DTYPE_F32, &floats, NULL));
    return sample_fill(memory, (value_range){-1, 1}, 0);
}

// The fewest arrays whose shares of the bytes are nearly those of `moved`.
static bandwidth_probe nearest_mix(traffic moved) {
    const double all = traffic_bytes(moved), worth_an_array = 0.02;
    bandwidth_probe best = {0};
    double least = INFINITY;
    for (int count = 1; count <= PROBE_MAX_ARRAYS; count++) {
        for (int reads = 0; reads <= count; reads++) {
            for (int updates = 0; reads + updates <= count; updates++) {
                const int writes = count - reads - updates;
                const double moves = count + updates;
                const double distance = fabs(reads / moves - moved.read / all) +
                                        fabs(writes / moves - moved.written / all) +
                                        2 * fabs(updates / moves - moved.updated / all) +
                                        count * worth_an_array;
                if (distance >= least) continue;
                least = distance;
                best = (bandwidth_probe){.reads = reads, .updates = updates, .writes = writes};
            }
        }
    }
    return best;
}

static wick_status run_probe(void *context, size_t turn) {
    (void)turn;
    return probe_run(context);
}

static wick_status tune(const floor_meter *meter, const sample *memory, bandwidth_probe mix,
                        bandwidth_probe *out_best) {
    const size_t share = memory->span * sizeof(float) / (mix.reads + mix.updates + mix.writes);
    mix.device = meter->device;
    mix.memory = memory->tensor.data;
    mix.bytes = (share - STAGGER) / PROBE_GRAIN * PROBE_GRAIN;
    mix.pitch = mix.bytes + STAGGER;
    const int count = probe_tunings(meter->device);
    bandwidth_probe candidates[TIMED_AT_ONCE];
    timed times[TIMED_AT_ONCE];
    for (mix.tuning = 0; mix.tuning < count; mix.tuning++) {
        candidates[mix.tuning] = mix;
        times[mix.tuning] = (timed){.call = run_probe, .context = &candidates[mix.tuning]};
    }
    TRY(time_calls(meter->device, times, count));
    int best = 0;
    for (int i = 1; i < count; i++)
        if (times[i].microseconds < times[best].microseconds) best = i;
    *out_best = candidates[best];
    return WICK_OK;
}

wick_status floor_measure(floor_meter *meter, timed *work, traffic moved,
                          double *out_microseconds) {
    *out_microseconds = 0;
    if (traffic_bytes(moved) == 0) return time_calls(meter->device, work, 1);
    const bandwidth_probe mix = nearest_mix(moved);
    probe_set *probes;
    TRY(probe_set_for(meter, traffic_bytes(moved), &probes));
    bandwidth_probe *best = &probes->best[mix.reads][mix.updates][mix.writes];
    if (!best->memory) TRY(tune(meter, &probes->memory, mix, best));
    timed both[2] = {{.call = run_probe, .context = best}};
    if (work) both[1] = *work;
    TRY(time_calls(meter->device, both, work ? 2 : 1));
    if (work) *work = both[1];
    *out_microseconds = both[0].microseconds * traffic_bytes(moved) /
                        (double)(best->bytes * (mix.reads + 2 * mix.updates + mix.writes));
    return WICK_OK;
}
