#include "wire/joining.h"

#include "wire/line.h"
#include "wire/sockets.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define NAME_PREFIX "stripe-"
#define LONGEST_CONNECT (2 * SECOND) // Closing the channel waits for it.
#define LONGEST_HANDSHAKE (10 * SECOND)

static wick_status shake(const channel *line, transport *link) {
    const int64_t deadline = now_nanoseconds() + LONGEST_HANDSHAKE;
    for (bool is_done = false; now_nanoseconds() < deadline;) {
        TRY(channel_status(line));
        TRY(transport_shake(link, &is_done));
        if (is_done) return WICK_OK;
        socket_wait(transport_socket(link), POLLIN,
                    now_nanoseconds() + TRANSPORT_SLICE_MILLISECONDS * MILLISECOND);
    }
    return FAIL(WICK_CONNECTION, "no key was proved in time");
}

static wick_status prove_own_key(const channel *line, const stripe_terms *terms, uint32_t number,
                                 int socket, tls_role role, transport **out) {
    secret own = {0};
    SSL_CTX *tls;
    memcpy(own.key, terms->key, sizeof own.key);
    own.key[0] = number;
    wick_status status = tls_create(&own, role, &tls);
    secret_forget(&own);
    if (status != WICK_OK) return close(socket), status;
    socket_keep_alive(socket);
    status = transport_create(socket, tls, out);
    SSL_CTX_free(tls);
    TRY(status);
    status = shake(line, *out);
    if (status != WICK_OK) return transport_destroy(*out), *out = NULL, status;
    if (!terms->encrypts) transport_stop_encrypting(*out);
    return WICK_OK;
}

static wick_status pass_listener(const channel *line, const stripe_terms *terms, uint32_t number,
                                 int socket) {
    char name[64];
    transport *link;
    snprintf(name, sizeof name, NAME_PREFIX "%" PRIu32 ".%d", number, (int)terms->process);
    TRY(transport_create(fcntl(socket, F_DUPFD_CLOEXEC, 0), terms->proof, &link));
    wick_status status = transport_ask_for(link, name);
    if (status == WICK_OK) status = shake(line, link);
    transport_destroy(link);
    return status;
}

wick_status join_as_client(channel *line, const stripe_terms *terms, uint32_t number,
                           transport **out) {
    int socket;
    TRY(socket_connect_beside(transport_socket(line->link), now_nanoseconds() + LONGEST_CONNECT,
                              &socket));
    const wick_status status = pass_listener(line, terms, number, socket);
    if (status != WICK_OK) return close(socket), status;
    return prove_own_key(line, terms, number, socket, TLS_WORKER, out);
}

wick_status join_as_worker(channel *line, const stripe_terms *terms, uint32_t number, int socket,
                           transport **out) {
    return prove_own_key(line, terms, number, socket, TLS_CLIENT, out);
}

bool is_joining(const transport *link, pid_t *out_process, uint32_t *out_number) {
    const char *name = transport_asked_for(link);
    if (strncmp(name, NAME_PREFIX, strlen(NAME_PREFIX)) != 0) return false;
    char *rest;
    *out_number = (uint32_t)strtoul(name + strlen(NAME_PREFIX), &rest, 10);
    *out_process = (pid_t)strtol(rest + (*rest == '.'), NULL, 10);
    return true;
}
