// TCP sockets, by an address of the form HOST, HOST:PORT or [IPV6]:PORT.
#pragma once

#include "support/base/status.h"

#include <sys/socket.h>

#define REMOTE_SCHEME "wick://"
#define DEFAULT_PORT "7466"

typedef struct endpoint {
    char text[80];
    bool is_loopback;
} endpoint;

typedef struct socket_address {
    struct sockaddr_storage bytes;
    socklen_t size;
} socket_address;

bool is_loopback_address(const char *address);

// `deadline` is by now_nanoseconds.
wick_status socket_connect(const char *address, int64_t deadline, int *out_socket);
// The same in two steps, which do not wait, and give an errno. The second is for once the socket is
// writable, and leaves it open.
int socket_begin_connecting(const socket_address *to, int *out_socket);
int socket_finish_connecting(int socket);

// The very address that it is connected to, which a name may not give twice.
socket_address socket_peer(int socket);
// 0 if it has none.
uint16_t socket_own_port(int socket);
uint16_t socket_peers_port(int socket);

// The socket does not block. Port 0 picks one.
wick_status socket_listen(const char *address, int *out_socket, endpoint *out_bound);
// -1, with errno set, if nobody is waiting.
int socket_accept(int listening, endpoint *out_peer);

// Whether any of poll's `events` came before the deadline.
bool socket_wait(int socket, short events, int64_t deadline);
