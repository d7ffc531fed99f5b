// Copies and fills. A large upload from pinned memory goes on after its call, while its stream
// waits for it on the GPU. Any other takes its bytes at the call. A download's land as the worker
// sends them, which is before it reports anything that follows them on the GPU.
#pragma once

#include "forward/guest/objects.h"

typedef struct row_copy {
    char *to;
    size_t to_pitch;
    const char *from;
    size_t from_pitch, width, height;
} row_copy;

int copy_bytes(void *to, const void *from, size_t bytes, int direction, void *stream,
               bool is_synchronous);
int copy_async(void *to, const void *from, size_t bytes, int direction, void *stream);
int copy_rows(const row_copy *job, int direction, void *stream, bool is_synchronous);
int copy_peer(void *to, int to_device, const void *from, int from_device, size_t bytes,
              void *stream, bool is_synchronous);
// `width` is 1 or 4.
int memory_set(void *to, unsigned value, int width, size_t count, void *stream);

// Waits for any download into those bytes.
int await_downloads(const void *start, size_t bytes);

// For the channel's push_handler.
bool has_pending_downloads(void);
bool receive_data(frame *arrived, const void *bulk);
