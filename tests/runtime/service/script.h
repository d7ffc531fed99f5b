// Requests written by hand, as a client that is not wick's own might send them.
#pragma once

#include "runtime/remote/protocol.h"

// Frames, as they go on the wire.
typedef struct script {
    text bytes;
    uint32_t sequence;
    size_t frame_start;
} script;

// Gives the place for its body, which runs to the next request or to script_end.
text *script_add(script *all, uint16_t kind, uint16_t flags);
void script_end(script *all, const void *bulk, size_t size);

void script_open(script *all);
void script_allocate(script *all, uint32_t block, uint64_t bytes);
void script_define(script *all, uint32_t function, const char *formula, bool combines);
// Leaves the arguments to be added.
text *script_call(script *all, uint32_t function, uint32_t values_block);
void put_vector(text *out, uint64_t address, int64_t length, int64_t stride); // Of float32.

// Sound sessions, which between them use every request but the floor's. False past the last.
bool script_sample(script *all, size_t index);
