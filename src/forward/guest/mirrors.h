// Work on the GPU that is given pinned memory, which is on another machine. It gets a copy of the
// whole block, and the call waits for the work and brings back what has changed. That is slow, but
// PyTorch's batched linear algebra passes its lists of matrices in this way.
#pragma once

#include "forward/guest/addresses.h"
#include "forward/guest/objects.h"

enum { MOST_MIRRORS = 16, MOST_MIRRORED_BYTES = 16 << 20 };

typedef struct mirrors {
    int count; // Nothing else need be set while this is 0.
    object *stream;
    struct mirror {
        range block;
        void *allocation;
        char *there, *before;
    } each[MOST_MIRRORS];
} mirrors;

// Replaces an address in pinned memory with that of its copy, for work in `stream`.
int mirror_address(mirrors *all, object *stream, word *address, const char *taker);
// Likewise for one that lies just past a block that has been copied. It leaves any other alone.
void mirror_end(const mirrors *all, word *address);
// Given the status of queueing the work, it gives that of the whole.
int mirrors_finish(mirrors *all, int status);
