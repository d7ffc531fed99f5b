#include "net/wire/sockets.h"

#include "support/base/clock.h"
#include "support/base/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static wick_status resolve(const char *address, struct addrinfo **out) {
    const bool is_bracketed = *address == '[';
    const char *start = address + is_bracketed;
    const size_t length = strcspn(start, is_bracketed ? "]" : ":");
    const char *rest = start + length + (is_bracketed && start[length]);
    const char *port = *rest == ':' ? rest + 1 : *rest ? "" : DEFAULT_PORT;
    const size_t digits = strspn(port, "0123456789");
    char host[NI_MAXHOST];
    if (length == 0 || length >= sizeof host || (is_bracketed && !start[length]) || digits == 0 ||
        digits > 5 || port[digits] || strtol(port, NULL, 10) > UINT16_MAX)
        return FAIL(WICK_INVALID,
                    "'%.100s' is not an address: expected HOST, HOST:PORT or [IPV6]:PORT", address);
    snprintf(host, sizeof host, "%.*s", (int)length, start);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    const int result = getaddrinfo(host, port, &hints, out);
    return result == 0
               ? WICK_OK
               : FAIL(WICK_CONNECTION, "cannot find the host '%s': %s", host, gai_strerror(result));
}

static void describe(const struct sockaddr_storage *address, socklen_t size, endpoint *out) {
    char host[64] = "?", port[8] = "?";
    getnameinfo((const struct sockaddr *)address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(out->text, sizeof out->text, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
    out->is_loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
}

bool is_loopback_address(const char *address) {
    struct addrinfo *found;
    if (resolve(address, &found) != WICK_OK) return false;
    struct sockaddr_storage first = {0};
    endpoint described;
    memcpy(&first, found->ai_addr, found->ai_addrlen);
    describe(&first, found->ai_addrlen, &described);
    freeaddrinfo(found);
    return described.is_loopback;
}

bool socket_wait(int socket, short events, int64_t deadline) {
    for (int64_t left; (left = deadline - now_nanoseconds()) > 0;) {
        const int ready = poll(&(struct pollfd){socket, events, 0}, 1,
                               (int)min_i64(divide_up(left, MILLISECOND), INT32_MAX));
        if (ready > 0 || (ready < 0 && errno != EINTR)) return true;
    }
    return false;
}

static int open_socket(int family) {
    return socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

int socket_begin_connecting(const socket_address *to, int *out_socket) {
    const int own = *out_socket = open_socket(to->bytes.ss_family);
    if (own < 0) return errno;
    if (connect(own, (const struct sockaddr *)&to->bytes, to->size) == 0 || errno == EINPROGRESS)
        return 0;
    const int cause = errno;
    close(own);
    return cause;
}

int socket_finish_connecting(int socket) {
    int cause = 0;
    getsockopt(socket, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    fcntl(socket, F_SETFL, 0);
    return cause;
}

// Gives an errno.
static int reach(const struct addrinfo *found, int64_t deadline, int *out_socket) {
    socket_address to = {.size = found->ai_addrlen};
    memcpy(&to.bytes, found->ai_addr, to.size);
    int cause = socket_begin_connecting(&to, out_socket);
    if (cause) return cause;
    cause = socket_wait(*out_socket, POLLOUT, deadline) ? socket_finish_connecting(*out_socket)
                                                        : ETIMEDOUT;
    if (cause) close(*out_socket);
    return cause;
}

wick_status socket_connect(const char *address, int64_t deadline, int *out_socket) {
    struct addrinfo *found;
    TRY(resolve(address, &found));
    int cause = ENOENT;
    for (const struct addrinfo *each = found; each && cause; each = each->ai_next) {
        // An address that swallows packets must leave time for the next.
        const int64_t share = each->ai_next ? (deadline + now_nanoseconds()) / 2 : deadline;
        cause = reach(each, share, out_socket);
    }
    freeaddrinfo(found);
    return cause ? FAIL(WICK_CONNECTION, "cannot connect: %s. Is `wick serve` listening there?",
                        strerror(cause))
                 : WICK_OK;
}

socket_address socket_peer(int socket) {
    socket_address peer = {.size = sizeof peer.bytes};
    getpeername(socket, (struct sockaddr *)&peer.bytes, &peer.size);
    return peer;
}

static uint16_t port_of(const socket_address *address) {
    const void *bytes = &address->bytes;
    switch (address->bytes.ss_family) {
    case AF_INET: return ntohs(((const struct sockaddr_in *)bytes)->sin_port);
    case AF_INET6: return ntohs(((const struct sockaddr_in6 *)bytes)->sin6_port);
    default: return 0;
    }
}

uint16_t socket_own_port(int socket) {
    socket_address own = {.size = sizeof own.bytes};
    getsockname(socket, (struct sockaddr *)&own.bytes, &own.size);
    return port_of(&own);
}

uint16_t socket_peers_port(int socket) {
    const socket_address peer = socket_peer(socket);
    return port_of(&peer);
}

wick_status socket_listen(const char *address, int *out_socket, endpoint *out_bound) {
    struct addrinfo *found;
    TRY(resolve(address, &found));
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;
    int cause = ENOENT;
    for (const struct addrinfo *each = found; each && cause; each = each->ai_next) {
        const int own = open_socket(each->ai_family);
        const bool listens =
            own >= 0 && setsockopt(own, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
            bind(own, each->ai_addr, each->ai_addrlen) == 0 && listen(own, SOMAXCONN) == 0 &&
            getsockname(own, (struct sockaddr *)&bound, &size) == 0;
        cause = listens ? 0 : errno;
        if (listens) *out_socket = own;
        if (!listens && own >= 0) close(own);
    }
    freeaddrinfo(found);
    if (cause) return FAIL(WICK_IO, "cannot listen on %s: %s", address, strerror(cause));
    describe(&bound, size, out_bound);
    return WICK_OK;
}

int socket_accept(int listening, endpoint *out_peer) {
    struct sockaddr_storage peer = {0};
    socklen_t size = sizeof peer;
    const int accepted = accept4(listening, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC);
    if (accepted >= 0) describe(&peer, size, out_peer);
    return accepted;
}
