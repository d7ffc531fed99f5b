// An idle guest makes way for other clients, and gets its memory back before its next work.
//
// A thread, the keeper, notices that the guest has become idle, and parks its blocks when another
// client asks (net/sharing/sharing.h). It acts only between two requests.
#pragma once

#include "forward/host/internal.h"

wick_status parking_start(host *self);

// These bracket each request. The keeper does nothing between them, unless `bring_back` waits.
void hold_keeper(void);
void release_keeper(void);

// For a request that may touch the GPU's memory, and so counts as work. It waits for as long as
// any of the guest's blocks cannot come back.
int bring_back(host *self);

// From now on the guest is never parked, since something besides its own streams may use its
// memory. It is for a request that has called `bring_back`.
void forbid_parking(void);
