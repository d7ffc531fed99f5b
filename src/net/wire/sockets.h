// TCP sockets, by an address of the form HOST, HOST:PORT or [IPV6]:PORT.
#pragma once

#include "support/base/status.h"

#define REMOTE_SCHEME "wick://"
#define DEFAULT_PORT "7466"

typedef struct endpoint {
    char text[80];
    bool is_loopback;
} endpoint;

// `deadline` is by now_nanoseconds.
wick_status socket_connect(const char *address, int64_t deadline, int *out_socket);
// To the very address that `other` is connected to, which a name may not give twice.
wick_status socket_connect_beside(int other, int64_t deadline, int *out_socket);
// For a connection with no heartbeats, which routers would forget.
void socket_keep_alive(int socket);
// The socket does not block. Port 0 picks one.
wick_status socket_listen(const char *address, int *out_socket, endpoint *out_bound);
// -1, with errno set, if nobody is waiting.
int socket_accept(int listening, endpoint *out_peer);

// Whether any of poll's `events` came before the deadline.
bool socket_wait(int socket, short events, int64_t deadline);
