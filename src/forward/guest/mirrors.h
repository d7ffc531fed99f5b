// A GPU can reach pinned memory, but not the guest's, which is on another machine. So work that is
// given such memory gets a mirror: a copy on the worker.
//
// Most arguments do not tell their size. Those get the whole block, and the call waits for the work
// and brings back what has changed. That is slow, but PyTorch's batched linear algebra passes its
// lists of matrices in this way.
#pragma once

#include "forward/guest/addresses.h"
#include "forward/guest/objects.h"

enum { MOST_MIRRORS = 16, MOST_MIRRORED_BYTES = 16 << 20 };

typedef enum mirror_kind { WHOLE_BLOCK, SCALAR_READ, SCALAR_WRITTEN } mirror_kind;

typedef struct mirrors {
    int count; // Nothing else need be set while this is 0.
    struct mirror {
        mirror_kind kind;
        char *here, *there; // In the program, and on the worker.
        size_t bytes;
        void *allocation; // NULL if it is a descriptor's.
        char *before;     // The block as it was sent, and then room for it as it comes back.
        bool is_on_host;  // The copy is in the worker's pinned memory, and not on its GPU.
    } each[MOST_MIRRORS];
} mirrors;

// ---- Replacing an address in pinned memory with that of its copy ----

int mirror_block(mirrors *all, int device, word *address, const char *function);
// A scalar of up to `bytes`. It needs no wait for the work, so a graph may have it.
int mirror_scalar(mirrors *all, int device, word *address, size_t bytes, mirror_kind kind);
// A pointer to the end of a block that has been mirrored. It leaves any other address alone.
void mirror_end(const mirrors *all, word *address);

// ---- Descriptors, which hold an address for whatever work is given them ----

int mirror_held(object *holder, word *address, const char *function);
// The inverse. It leaves any other address alone.
void unmirror_held(const object *holder, word *address);
// Adds the holder's to those of some work.
int mirrors_borrow(mirrors *all, const object *holder, const char *function);
void mirrors_drop(object *holder);

// ---- Around the work, which is in `stream` ----

int mirrors_fill(mirrors *all, object *stream, const char *function);
// Given the status of queueing the work, it gives that of the whole.
int mirrors_finish(mirrors *all, object *stream, int status);

// Says that `function` cannot have it, and gives NOT_SUPPORTED.
int refuse_pinned(const char *function, const char *how);
