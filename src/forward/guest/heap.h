// The guest picks the addresses of what it allocates on a GPU, in a range that the worker has
// reserved. It waits for the worker only when the memory that was granted in advance runs out, so
// a lack of memory is still reported by the call that meets it.
#pragma once

#include "forward/guest/addresses.h"

// As worker_allocate and worker_free, but the caller keeps the table of ranges.
int heap_allocate(int device, bool is_on_host, size_t bytes, char **out);
int heap_free(range freed);
// cuMemCreate.
int heap_create_physical(void **out, size_t bytes, const void *properties, uint64_t flags);

// The worker frees memory once the GPU is idle, and waiting for that would spoil a capture. So what
// is freed between these two is kept until no capture is left.
void heap_capture_begins(void);
void heap_capture_ends(void);

// As of the latest grant, were all of it used. Then loading a kernel or a plan may fail though it
// succeeded in an earlier run, and a program may recover from that, so the guest waits for the
// status.
bool is_nearly_full(int device);
