// How a worker's clients share the memory of a GPU.
//
// Each client's process shows what it holds in its record. One that runs short takes the turn, of
// which a worker has one, and asks idle clients to park some of theirs: to move it to the host.
// Only a guest can do that (forward/host/parking.h), but any client may ask.
#pragma once

#include "net/session/session.h"
#include "support/nvidia/driver.h"

// The driver and NVIDIA's libraries take memory of their own, as they load kernels.
#define AMPLE_BYTES ((int64_t)512 << 20)
// No allocation may be larger, so that sums of them cannot overflow.
#define MOST_GPU_BYTES ((int64_t)1 << 48)

// One client's use of one GPU.
typedef struct gpu_share {
    const session *session;
    CUcontext context; // The primary one, which stays retained. NULL until the share is open.
    int ordinal;
    size_t number; // Clients may see the GPUs in different orders. This is the same for all.
    holding *own;
} gpu_share;

// The driver must have started. A context takes memory too, for which others may make way.
CUresult share_open(const session *own, int ordinal, gpu_share *out);

// Counts memory against --total-memory. If it gives false, nothing is counted.
bool share_charge(const gpu_share *share, int64_t bytes);
void share_refund(const gpu_share *share, int64_t bytes);

// ---- Measures ----

// What may be allocated as things stand, given the driver's count of free memory.
int64_t share_free_within(const session *own, size_t number, int64_t free_in_driver);
int64_t share_free(const gpu_share *share);
int64_t share_free_in_driver(const gpu_share *share);
// What idle clients hold and could park, were there room on the host. The second counts that room.
int64_t share_idle(const session *own, size_t number);
int64_t share_parkable(const session *own, size_t number);
// MOST_SHARED_GPUS if the worker has met too many.
size_t number_of_uuid(const session *own, const unsigned char uuid[16]);

// ---- Making way ----

// Gives the status of `attempt`, which allocates so many bytes. While that runs out of memory, and
// idle clients hold enough to cure it, they are parked and it is tried again.
CUresult share_obtain(const gpu_share *share, int64_t bytes, CUresult (*attempt)(void *context),
                      void *context);
// Parks idle clients if the GPU has less than AMPLE_BYTES free.
void share_keep_headroom(const gpu_share *share);

void turn_take(const session *own);
void turn_end(const session *own);
// For a client that has the turn, and wants so many of its own bytes back. It may take several
// rounds if the host cannot hold both clients' at once. False if nothing was parked.
bool share_exchange(const gpu_share *share, int64_t bytes);
