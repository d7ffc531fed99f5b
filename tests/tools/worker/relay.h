// A path to a worker that fails, on loopback. It is a thread of this process.
#pragma once

#include "tools/worker/private.h"

typedef struct relay relay;

// `out_through` is the worker as the relay's clients know it. Each connection reaches the worker
// from another of loopback's addresses.
relay *relay_start(const private_worker *far, private_worker *out_through);
void relay_stop(relay *self);

// From now on, a cut comes after each random number of bytes up to `most_apart`, or never with 0.
// It closes or resets one connection or all, and what was on the way is lost.
void relay_cut_at_random(relay *self, uint64_t seed, uint64_t most_apart);
size_t relay_cuts(const relay *self);

// While it is silent, it takes connections and bytes and passes nothing on. Those connections stay
// open and silent for ever.
void relay_set_silent(relay *self, bool is_silent);
uint64_t relay_swallowed(const relay *self);
// The connections that it is passing on.
size_t relay_connections(const relay *self);
