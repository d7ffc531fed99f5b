#include "net/wire/joining.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME_PREFIX "join-"

typedef struct listeners_answer {
    uint16_t verdict;
    uint16_t clients_port; // As the worker sees it.
} listeners_answer;

// These messages are so small that each is one record, and is sent at once.
static wick_status say(transport *link, const void *words, size_t size) {
    TRY(transport_seal(link, words, size));
    return transport_send(link, false);
}

static wick_status hear(transport *link, void *words, size_t size, bool *out_has_come) {
    size_t got;
    TRY(transport_receive(link, words, size, false, &got));
    *out_has_come = got > 0;
    return got == 0 || got == size ? WICK_OK : FAIL(WICK_CONNECTION, "it joined in a wrong way");
}

// The roles are the other way round here. The worker speaks first, which saves half a round trip.
static wick_status begin_proving_key(joining *self, const session_terms *terms, int socket) {
    secret own = {0};
    SSL_CTX *tls;
    memcpy(own.key, terms->key, sizeof own.key);
    own.key[0] = self->number;
    const wick_status keyed = tls_create(&own, terms->proof ? TLS_WORKER : TLS_CLIENT, &tls);
    const wick_status created = transport_create(socket, tls, &self->link);
    secret_forget(&own);
    SSL_CTX_free(tls);
    self->stage = JOIN_PROVING_KEY;
    return keyed != WICK_OK ? keyed : created;
}

wick_status join_as_worker(const session_terms *terms, uint32_t number, int socket, joining *out) {
    *out = (joining){.number = number};
    return begin_proving_key(out, terms, socket);
}

static wick_status check_connection(joining *self, int cause) {
    self->was_refused = cause == ECONNREFUSED;
    return cause ? FAIL(WICK_CONNECTION, "cannot connect: %s", strerror(cause)) : WICK_OK;
}

wick_status join_as_client(const session_terms *terms, uint32_t number, join_claim claim,
                           joining *out) {
    *out = (joining){.stage = JOIN_CONNECTING, .number = number, .claim = claim};
    char name[64];
    int socket;
    TRY(check_connection(out, socket_begin_connecting(&terms->worker, &socket)));
    TRY(transport_create(socket, terms->proof, &out->link));
    snprintf(name, sizeof name, NAME_PREFIX "%" PRIu32 ".%" PRIx64 ".%" PRIx64, number,
             terms->id.worker, terms->id.client);
    return transport_set_server_name(out->link, name);
}

static wick_status finish_connecting(joining *self) {
    const int socket = transport_socket(self->link);
    if (poll(&(struct pollfd){socket, POLLOUT, 0}, 1, 0) <= 0) return WICK_OK;
    TRY(check_connection(self, socket_finish_connecting(socket)));
    self->claim.own_port = socket_own_port(socket);
    self->stage = JOIN_PROVING_SECRET;
    return WICK_OK;
}

static wick_status prove_secret(joining *self) {
    bool is_done;
    const wick_status status = transport_handshake(self->link, &is_done);
    if (status == WICK_OK && is_done) self->stage = JOIN_AWAITING_VERDICT;
    self->is_hopeless = transport_met_another_secret(self->link);
    return self->is_hopeless ? FAIL(WICK_CONNECTION, "the worker has restarted with another "
                                                     "secret, and all that was on it is lost")
                             : status;
}

static wick_status take_verdict(joining *self, const session_terms *terms) {
    listeners_answer answer;
    bool has_come;
    TRY(hear(self->link, &answer, sizeof answer, &has_come));
    if (!has_come) return WICK_OK;
    self->is_hopeless = answer.verdict != SESSION_FOUND;
    if (self->is_hopeless)
        return FAIL(WICK_CONNECTION, "the worker has %s, and all that was on it is lost",
                    answer.verdict == WORKER_RESTARTED ? "restarted" : "ended this session");
    self->is_direct = answer.clients_port == self->claim.own_port;
    const int socket = circuit_take_socket(transport_circuit(self->link));
    transport_destroy(self->link);
    return begin_proving_key(self, terms, socket);
}

static wick_status prove_key(joining *self, bool is_client) {
    bool is_done;
    TRY(transport_handshake(self->link, &is_done));
    if (!is_done) return WICK_OK;
    self->stage = is_client ? JOIN_DONE : JOIN_AWAITING_CLAIM;
    return is_client ? say(self->link, &self->claim, sizeof self->claim) : WICK_OK;
}

static wick_status take_claim(joining *self) {
    bool has_come;
    TRY(hear(self->link, &self->claim, sizeof self->claim, &has_come));
    if (!has_come) return WICK_OK;
    self->is_direct = self->claim.own_port == socket_peers_port(transport_socket(self->link));
    self->stage = JOIN_DONE;
    return WICK_OK;
}

static wick_status take_step(joining *self, const session_terms *terms) {
    switch (self->stage) {
    case JOIN_CONNECTING: return finish_connecting(self);
    case JOIN_PROVING_SECRET: return prove_secret(self);
    case JOIN_AWAITING_VERDICT: return take_verdict(self, terms);
    case JOIN_PROVING_KEY: return prove_key(self, terms->proof != NULL);
    case JOIN_AWAITING_CLAIM: return take_claim(self);
    default: return WICK_OK;
    }
}

wick_status joining_advance(joining *self, const session_terms *terms) {
    for (join_stage before = JOIN_DONE; self->stage != before;) {
        before = self->stage;
        TRY(take_step(self, terms));
    }
    return WICK_OK;
}

short joining_events(const joining *self) {
    return self->stage == JOIN_CONNECTING ? POLLOUT : POLLIN;
}

// ---- The listener's part ----

bool is_joining(const transport *link, session_id *out_id, uint32_t *out_number) {
    const char *name = transport_server_name(link);
    if (strncmp(name, NAME_PREFIX, strlen(NAME_PREFIX)) != 0) return false;
    char *rest;
    *out_number = (uint32_t)strtoul(name + strlen(NAME_PREFIX), &rest, 10);
    out_id->worker = strtoull(rest + (*rest == '.'), &rest, 16);
    out_id->client = strtoull(rest + (*rest == '.'), NULL, 16);
    return true;
}

void joining_answer(transport *link, join_verdict verdict) {
    const listeners_answer answer = {verdict, socket_peers_port(transport_socket(link))};
    say(link, &answer, sizeof answer);
}
