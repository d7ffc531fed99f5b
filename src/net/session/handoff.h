// The listener passes a connection to its client's process over a pair of Unix datagram sockets.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// `number` says which of the session's connections it is. It never waits, and the caller still has
// the socket.
void handoff_send(int handoff, uint32_t number, int socket);
bool handoff_receive(int handoff, uint32_t *out_number, int *out_socket);
