// Memory and events that the processes of one `wick exec` share.
//
// A guest's calls return before the worker has made them, which its own later calls cannot tell.
// Another process could, so a call that orders work on what is shared waits for the worker.
#pragma once

#include "forward/ipc.h"

#include <stdatomic.h>

// Whether this process has offered or opened any memory.
extern atomic_bool shares_memory;

int ipc_offer_memory(ipc_handle *out, void *memory);
int ipc_open_memory(void **out, const ipc_handle *handle, unsigned flags);
int ipc_close_memory(void *memory);

int ipc_offer_event(ipc_handle *out, void *event);
int ipc_open_event(void **out, const ipc_handle *handle);
