#include "tools/measure/floor.h"

#include "runtime/bandwidth/probe.h"
#include "runtime/device/device.h"
#include "tools/measure/samples.h"

#include <math.h>
#include <stdlib.h>

enum {
    CACHES_OF_MEMORY = 16,
    SMALL_MEMORY = 16 << 20,
    LEAST_MEMORY = 256 << 20,
    MOST_MEMORY = 1 << 30,
    STAGGER =
        5 * 1024, // Keeps the arrays out of each other's cache sets, and leaves room to prefetch.
};

_Static_assert((int)CPU_PROBE_TUNINGS <= TIMED_AT_ONCE && (int)CUDA_PROBE_TUNINGS <= TIMED_AT_ONCE,
               "a device's tunings are timed together");

// What probes run over. It is made when it is first needed.
typedef struct ground {
    sample memory;
    bandwidth_probe best[PROBE_MAX_ARRAYS + 1][PROBE_MAX_ARRAYS + 1]
                        [PROBE_MAX_ARRAYS + 1]; // By reads, updates and writes.
} ground;

struct floor_meter {
    wick_device *device;
    ground large, small;
};

wick_status floor_meter_create(wick_device *device, floor_meter **out_meter) {
    *out_meter = calloc(1, sizeof **out_meter);
    if (!*out_meter) return FAIL_NO_MEMORY();
    (*out_meter)->device = device;
    return WICK_OK;
}

void floor_meter_destroy(floor_meter *meter) {
    if (meter) sample_release(&meter->large.memory), sample_release(&meter->small.memory);
    free(meter);
}

// Work that never leaves a CPU's caches is set against probes that need not either.
static wick_status ground_for(floor_meter *meter, double bytes, ground **out) {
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
                if (distance < least)
                    least = distance,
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
    ground *over;
    TRY(ground_for(meter, traffic_bytes(moved), &over));
    bandwidth_probe *best = &over->best[mix.reads][mix.updates][mix.writes];
    if (!best->memory) TRY(tune(meter, &over->memory, mix, best));
    timed both[] = {*work, {.call = run_probe, .context = best}};
    TRY(time_calls(meter->device, both, 2));
    *work = both[0];
    *out_microseconds = both[1].microseconds * traffic_bytes(moved) /
                        (double)(best->bytes * (mix.reads + 2 * mix.updates + mix.writes));
    return WICK_OK;
}
