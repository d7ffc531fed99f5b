// The calls of the table, from their arguments to the worker and back.
#pragma once

#include "forward/guest/objects.h"

// Gives a status of the function's own library.
int travel(call_id id, const word *arguments);
// Whatever its manner.
int travel_and_wait(call_id id, const word *arguments);
// A status of CUDA's, as that library would give it.
int status_in(library_id id, int status);

#define INNER(library, id, name, manner, ...) int inner_##id(EACH(AS_PARAMETER, __VA_ARGS__));
#define CALL(...)
#define OWN_AS(...)
#include "forward/calls.def"

// For what a library's handle has been set to. The first keeps it if `status` is 0, and gives that.
int keep(int status, void *handle, int slot, const void *value, size_t size);
int kept(library_id library, const void *handle, handle_kind kind, int slot, void *out,
         size_t size);

// Reads the SCALAR_BYTES at a number of the host's whose type is unknown, as far as memory goes.
void read_scalar(const void *number, char out[SCALAR_BYTES]);
// All that an answer can depend on, of an address on the GPU.
word alignment_of(word address);
