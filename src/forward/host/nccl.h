// The worker's NCCL: its functions, its communicators, and the thread that watches them.
//
// A collective may wait inside NCCL for a rank that never comes, and hold up all that the guest
// sends after it. So that thread tells the guest of failures, and takes its aborts by another way.
#pragma once

#include "forward/communicators.h"
#include "forward/host/internal.h"

typedef struct nccl_functions {
    int (*GroupStart)(void);
    int (*GroupEnd)(void);
    int (*CommInitRankScalable)(void **out, int ranks, int rank, int count, void *ids,
                                nccl_config *config);
    int (*CommSplit)(void *parent, int color, int key, void **out, nccl_config *config);
    int (*CommShrink)(void *parent, void *excluded, int count, void **out, nccl_config *config,
                      int flags);
    int (*CommFinalize)(void *real);
    int (*CommDestroy)(void *real);
    int (*CommAbort)(void *real);
    int (*CommGetAsyncError)(void *real, int *out);
    int (*CommCount)(void *real, int *out);
    int (*CommUserRank)(void *real, int *out);
    const char *(*GetLastError)(void *real);
} nccl_functions;

extern nccl_functions nccl; // All NULL until the guest has started NCCL.

// Threads share it, so it is never freed. NULL if there is no memory.
communicator *communicator_create(uint32_t handle, uint64_t ticket, CUcontext context);
// Gives it NCCL's handle, and tells the guest its state.
void communicator_begin(communicator *own, void *real);

// Bracket any use of NCCL's handle, which is NULL once it has ended.
void *communicator_borrow(communicator *own);
void communicator_give_back(communicator *own);
// A communicator that does not block leaves a call unfinished. This waits for it, and gives its
// status. `own` must be borrowed.
int communicator_settle(communicator *own, int status);
// With CommDestroy or CommAbort. A second call waits for the first, and does nothing.
int communicator_finish(communicator *own, int (*end)(void *real));
// Sends the guest NCCL's words for the latest failure.
void nccl_tell_last_error(void);

// ---- For the calls of the table, on the submitting thread ----

// Gives NCCL's handle for the call, or fails if the guest has aborted it.
int nccl_before_call(communicator *own, word *out_real);
// Gives the status that the guest is to hear of.
int nccl_after_call(call_id id, int status);
