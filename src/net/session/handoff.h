// A pair of Unix sockets, over which the listener passes a connection to its client's process.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Both ends are -1 if it fails, and that client then has only its first connection.
void handoff_open(int *out_listeners_end, int *out_clients_end);
// `number` is the stripe's. It never waits, and the caller still has the socket.
void handoff_send(int handoff, uint32_t number, int socket);
bool handoff_receive(int handoff, uint32_t *out_number, int *out_socket);
