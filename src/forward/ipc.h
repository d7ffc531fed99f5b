// What the processes of one `wick exec` pass to each other, to share memory and events.
#pragma once

#include <stdint.h>

// Random bits that only those processes have. No handle holds them.
typedef struct ipc_family {
    uint64_t secret[2];
} ipc_family;

// The program's cudaIpcMemHandle_t or cudaIpcEventHandle_t.
typedef struct ipc_handle {
    uint64_t host[2];       // Names the worker's process that made the offer.
    uint64_t serial;        // Tells it from a later one at the same address.
    uint64_t start, span;   // Of whole blocks, at that process's addresses. 0 for an event.
    uint64_t offset, bytes; // The allocation within them.
    uint64_t unused;
} ipc_handle;
