// The way by which the listener hands a stripe's socket to its client's process.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Both ends are -1 if it fails, and that client then has no stripes.
void hatch_open(int *out_listeners_end, int *out_clients_end);
// It never waits, and the caller still has the socket.
void hatch_pass(int hatch, uint32_t number, int socket);
bool hatch_take(int hatch, uint32_t *out_number, int *out_socket);
