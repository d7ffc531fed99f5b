// The calls of the table, from their arguments to the worker and back.
#pragma once

#include "forward/guest/objects.h"

// Gives a status of the function's own library.
int forward_call(call_id id, const word *arguments);
// Likewise, but it is never held back for a group of NCCL's.
int make_call(call_id id, const word *arguments);
// A status of CUDA's, as that library would give it.
int status_in(library_id id, int status);

#define INNER(library, id, name, mode, ...) int inner_##id(EACH(AS_PARAMETER, __VA_ARGS__));
#define CALL(library, name, ...) INNER(library, name, name, __VA_ARGS__)
#define OWN_AS(...)
#include "forward/calls.def"

// For what a library's handle has been set to. The first is given the status of setting it on the
// worker, which it returns, and stores nothing after a failure.
int store_slot(int status, void *handle, int slot, const void *value, size_t size);
int load_slot(library_id library, const void *handle, handle_kind kind, int slot, void *out,
              size_t size);

// A scalar's type is not known here, so this reads as much as the largest has. It may be the last
// thing on a page, and what lies past the end of memory reads as zeros.
void read_scalar(const void *number, char out[SCALAR_BYTES]);
// All that an answer can depend on, of an address on the GPU.
word alignment_of(word address);
