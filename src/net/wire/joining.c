#include "net/wire/joining.h"

#include "net/wire/internal.h"
#include "net/wire/sockets.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define NAME_PREFIX "stripe-"
#define LONGEST_AT_WORKER (10 * SECOND)

// The client may give up just as the worker's handshake ends, so it says when it has not.
static wick_status confirm(transport *link, bool is_client, int64_t deadline) {
    char word = 0;
    if (is_client) {
        TRY(transport_seal(link, &word, sizeof word));
        return transport_send(link, false);
    }
    for (size_t size;;) {
        TRY(transport_receive(link, &word, sizeof word, false, &size));
        if (size > 0) return WICK_OK;
        if (!socket_wait(transport_socket(link), POLLIN, deadline))
            return FAIL(WICK_CONNECTION, "it did not join in time");
    }
}

static wick_status prove_own_key(const stripe_terms *terms, uint32_t number, int socket,
                                 int64_t deadline, transport **out) {
    const bool is_client = terms->proof != NULL;
    secret own = {0};
    SSL_CTX *tls;
    memcpy(own.key, terms->key, sizeof own.key);
    own.key[0] = number;
    wick_status status = tls_create(&own, is_client ? TLS_WORKER : TLS_CLIENT, &tls);
    secret_forget(&own);
    if (status != WICK_OK) {
        close(socket);
        return status;
    }
    socket_keep_alive(socket);
    status = transport_open(socket, tls, NULL, deadline, out);
    SSL_CTX_free(tls);
    TRY(status);
    status = confirm(*out, is_client, deadline);
    if (status != WICK_OK) transport_destroy(*out);
    if (status == WICK_OK && !terms->encrypts) transport_stop_encrypting(*out);
    return status;
}

static wick_status pass_listener(const stripe_terms *terms, uint32_t number, int socket,
                                 int64_t deadline) {
    char name[64];
    transport *link;
    snprintf(name, sizeof name, NAME_PREFIX "%" PRIu32 ".%d", number, (int)terms->process);
    TRY(transport_open(fcntl(socket, F_DUPFD_CLOEXEC, 0), terms->proof, name, deadline, &link));
    transport_destroy(link);
    return WICK_OK;
}

wick_status join_as_client(const channel *line, const stripe_terms *terms, uint32_t number,
                           transport **out) {
    const int64_t deadline = now_nanoseconds() + line->heartbeat_interval;
    int socket;
    TRY(socket_connect_beside(transport_socket(line->link), deadline, &socket));
    const wick_status status = pass_listener(terms, number, socket, deadline);
    if (status == WICK_OK) return prove_own_key(terms, number, socket, deadline, out);
    close(socket);
    return status;
}

wick_status join_as_worker(const stripe_terms *terms, uint32_t number, int socket,
                           transport **out) {
    return prove_own_key(terms, number, socket, now_nanoseconds() + LONGEST_AT_WORKER, out);
}

bool is_joining(const transport *link, pid_t *out_process, uint32_t *out_number) {
    const char *name = transport_server_name(link);
    if (strncmp(name, NAME_PREFIX, strlen(NAME_PREFIX)) != 0) return false;
    char *rest;
    *out_number = (uint32_t)strtoul(name + strlen(NAME_PREFIX), &rest, 10);
    *out_process = (pid_t)strtol(rest + (*rest == '.'), NULL, 10);
    return true;
}
