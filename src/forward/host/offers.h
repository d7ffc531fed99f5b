// The blocks and events that a guest has offered to the other processes of its `wick exec`.
//
// Each of those has its own host, which fetches an offer over a local socket. A thread answers with
// no regard to the guest's requests, since one of them may be waiting for the asker's work.
#pragma once

#include "forward/ipc.h"
#include "support/nvidia/driver.h"

typedef struct offer {
    uint64_t address, bytes; // Of a block. Both are 0 for an event.
    CUmemGenericAllocationHandle memory;
    struct drivers_handle {
        char bytes[64];
    } event;
} offer;

// Starts answering that family, unless it has already, and names this process in the handle.
CUresult offers_open(const ipc_family *family, ipc_handle *out);
// Gives its serial, or 0 for lack of memory.
uint64_t offer_add(const offer *fresh);
// Before its memory or event is released. It ignores 0.
void offer_withdraw(uint64_t serial);

// The handle's event, or its block at that address. A block's `memory` is this process's own, for
// the caller to release.
CUresult offer_fetch(const ipc_family *family, const ipc_handle *handle, uint64_t address,
                     offer *out);
