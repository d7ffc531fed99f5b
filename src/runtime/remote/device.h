// The remote device from the inside.
#pragma once

#include "net/session/client.h"
#include "runtime/device/binding.h"
#include "runtime/remote/protocol.h"
#include "runtime/remote/remote.h"
#include "support/profile/merge.h"

// Numbers from 1 up, which are used again once they are given back.
typedef struct number_pool {
    struct number_slot {
        uint64_t size; // A block's. 0 if it is not in use.
        uint32_t next_free;
    } * slots;
    size_t capacity;
    uint32_t count, first_free;
} number_pool;

typedef struct remote_device {
    wick_device base;
    channel *line;
    uint64_t memory_limit;

    pthread_mutex_t lock; // Guards these. Nothing is sent under it.
    number_pool blocks, functions;
    uint64_t memory_used;

    pthread_mutex_t combining; // The worker serves a combiner's requests within its call.

    pthread_mutex_t profiling;
    atomic_uint profiled; // The generation that the worker records for.
    merge events;
} remote_device;

// ---- memory.c ----

wick_status take_number(remote_device *device, number_pool *pool, uint32_t most, uint32_t *out);
void give_number(remote_device *device, number_pool *pool, uint32_t number);
void set_block_size(remote_device *device, uint32_t block, uint64_t size);
wick_status check_extents(remote_device *device, const argument_table *table);

wick_status remote_allocate(wick_device *device, size_t bytes, void **out_memory);
void remote_free(wick_device *device, void *memory);
wick_status remote_upload(wick_device *device, void *to, const void *from, size_t bytes,
                          wick_stream stream);
wick_status remote_download(wick_device *device, void *to, const void *from, size_t bytes,
                            wick_stream stream);

// ---- calls.c ----

wick_status remote_adopt(callee *called);
void remote_disown(const callee *called);
wick_status remote_forward(const callee *called, const argument_table *table);

// ---- profile.c ----

void join_profile(remote_device *device);
// Gathers the worker's events, if it has any.
void leave_profile(remote_device *device);

// What every operation that a profile shows does first.
static inline wick_status remote_enter(remote_device *device) {
    TRY(channel_status(device->line));
    if (profile_is_on() && device->profiled != profile_generation) join_profile(device);
    return WICK_OK;
}
