// Allocating memory on a GPU, and "pinned" memory here, which is ordinary memory that copies may
// reach after their call has returned.
#pragma once

#include "support/nvidia/driver.h"

#include "forward/guest/heap.h"
#include "forward/guest/layouts.h"

// `is_on_host` asks for the worker's own pinned memory. Freeing does not wait.
int worker_allocate(int device, bool is_on_host, void **out, size_t bytes);
int worker_free(void *memory);

int memory_allocate(void **out, size_t bytes);
int memory_free(void *memory);

int memory_allocate_rows(void **out, size_t *out_pitch, size_t width, size_t height);
int memory_reserve(void **out, size_t bytes, size_t alignment, uint64_t flags);
int memory_unreserve(void *start, size_t bytes);
// Frees the current device's memory and its variables. Streams and events live on.
int device_reset(void);

int pinned_allocate(void **out, size_t bytes);
int pinned_free(void *memory);
int pinned_register(void *memory, size_t bytes);
int pinned_unregister(void *memory);
