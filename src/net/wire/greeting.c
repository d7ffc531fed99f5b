#include "net/wire/greeting.h"

#include "net/wire/internal.h"
#include "net/wire/monitor.h"
#include "net/wire/process_identity.h"
#include "net/wire/stripes.h"
#include "support/base/decimal.h"
#include "support/base/escape.h"
#include "support/base/numbers.h"

#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// A connection that is cut before there is a session to resume is begun afresh.
enum { MOST_BEGINNINGS = 4 };

#define USUAL_TIMEOUT (30 * SECOND)
#define LONGEST_CONNECT (10 * SECOND)

int64_t parse_timeout(const char *seconds) {
    const char *end;
    const double value = decimal_parse(seconds, &end);
    return !*end && value >= 0.1 && value <= 1e9 ? (int64_t)(value * SECOND) : 0;
}

static uint16_t clients_port(const channel *line, const session_terms *own) {
    return (own->proof ? socket_own_port : socket_peers_port)(transport_socket(line->link));
}

// The first two fields are the same in every version.
static wick_status send_greeting(channel *line, const session_terms *own) {
    text *out = channel_begin_reply(line, FRAME_GREETING, 0);
    put_u32(out, WIRE_VERSION);
    put_string(out, WICK_VERSION);
    PUT_EACH(int64_t, out, line->timeout, own->resume_within);
    PUT_EACH(uint8_t, out, own->encrypts, own->stripe_count);
    PUT_EACH(uint32_t, out, clients_port(line, own), getpid());
    put_string(out, own->proof ? identity_of_process(getpid()).text : "");
    PUT_EACH(uint64_t, out, own->id.worker, own->id.client);
    put_bytes(out, own->key, sizeof own->key);
    TRY(channel_end(line, NULL, 0, NULL));
    return channel_flush(line);
}

static void refuse_version(channel *line, const char *peer, uint32_t wire, const char *release) {
    text shown = {0};
    add_shown(&shown, release);
    status_set_message(
        "the %s is wick %.32s (wire version %u), and this is wick %s (wire version %d)", peer,
        shown.failed ? "?" : shown.data, wire, WICK_VERSION, WIRE_VERSION);
    text_release(&shown);
    mark_broken(line, wick_error_message());
}

// Both ends speak first, so each can show both versions. Nothing follows until the other's has
// come.
static wick_status exchange(channel *line, session_terms own) {
    const bool is_client = own.proof != NULL;
    frame theirs;
    TRY(send_greeting(line, &own));
    TRY(channel_receive(line, &theirs));
    decoder *in = &theirs.body;
    const uint32_t wire = get_u32(in);
    const char *release = get_string(in);
    const bool is_greeting = theirs.header.kind == FRAME_GREETING && !in->failed;
    if (is_greeting && wire != WIRE_VERSION)
        refuse_version(line, is_client ? "worker" : "client", wire, release);
    const int64_t timeout = get_i64(in);
    session_terms offered = {.proof = own.proof, .worker = own.worker};
    offered.resume_within = get_i64(in);
    offered.encrypts = get_u8(in);
    offered.stripe_count = get_u8(in);
    peer_evidence peer = {.is_direct = get_u32(in) == clients_port(line, &own)};
    const pid_t process = (pid_t)get_u32(in);
    process_identity identity;
    snprintf(identity.text, sizeof identity.text, "%s", get_string(in));
    offered.id.worker = get_u64(in);
    offered.id.client = get_u64(in);
    get_bytes(in, offered.key, sizeof offered.key);
    if (!is_greeting || !is_fully_read(in)) channel_close(line, "the greeting is malformed");
    channel_finish(line);
    TRY(channel_status(line));
    session_terms agreed = is_client ? offered : own;
    agreed.stripe_count = min_i64(own.stripe_count, offered.stripe_count);
    if (!agreed.encrypts) transport_stop_encrypting(line->link);
    TRY(stripes_create(line, agreed.stripe_count));
    peer.process = is_client ? -1 : process_watch(process, identity.text);
    TRY(monitor_create(line, &agreed, peer));
    return channel_start(line, timeout);
}

static bool has_ended(const transport *link) {
    return circuit_state_of(transport_circuit(link)) == CIRCUIT_OVER;
}

static wick_status greet(transport *link, const char *name, int64_t timeout, session_terms own,
                         channel **out, bool *out_was_cut) {
    TRY(channel_create(link, name, timeout, out));
    const wick_status status = exchange(*out, own);
    if (status != WICK_OK) {
        *out_was_cut = has_ended(link);
        channel_destroy(*out);
        *out = NULL;
    }
    return status;
}

wick_status greet_client(transport *link, int64_t timeout, session_terms offered, channel **out) {
    if (RAND_priv_bytes(offered.key, sizeof offered.key) != 1) {
        transport_destroy(link);
        return FAIL(WICK_UNAVAILABLE, "there are no random numbers for a session's key");
    }
    if (stripes_wanted(&offered.stripe_count) != WICK_OK) offered.stripe_count = 0;
    return greet(link, "", timeout, offered, out, &(bool){false});
}

// What a client needs to begin a session.
typedef struct client_settings {
    const char *address, *name, *secrets_source;
    int64_t timeout, deadline;
    session_terms terms;
} client_settings;

static wick_status begin_session(client_settings *own, channel **out, bool *out_was_cut) {
    int socket;
    transport *link;
    *out_was_cut = false;
    TRY_IN(socket_connect(own->address, own->deadline, &socket), "%s", own->name);
    own->terms.worker = socket_peer(socket);
    TRY(transport_create(socket, own->terms.proof, &link));
    if (transport_shake_hands(link, own->deadline) == WICK_OK)
        return greet(link, own->name, own->timeout, own->terms, out, out_was_cut);
    *out_was_cut = has_ended(link);
    transport_destroy(link);
    return FAIL(WICK_CONNECTION, "%s: %s. This end's secret is from %s", own->name,
                wick_error_message(), own->secrets_source);
}

wick_status greet_worker(const char *address, const char *name, channel **out) {
    const char *setting = getenv("WICK_TIMEOUT");
    const int64_t timeout = setting && *setting ? parse_timeout(setting) : USUAL_TIMEOUT;
    if (!timeout)
        return FAIL(WICK_INVALID, "WICK_TIMEOUT is '%.32s', which is not seconds from 0.1 up",
                    setting);
    secret shared;
    client_settings own = {address,
                           name,
                           shared.source,
                           timeout,
                           .deadline = now_nanoseconds() + min_i64(timeout, LONGEST_CONNECT),
                           .terms = {.encrypts = true}};
    TRY(stripes_wanted(&own.terms.stripe_count));
    TRY_IN(secret_load(NULL, false, &shared), "%s", name);
    wick_status status = tls_create(&shared, TLS_CLIENT, &own.terms.proof);
    if (status != WICK_OK) status_add_context("%s", name);
    bool was_cut = status == WICK_OK;
    for (int i = 0; i < MOST_BEGINNINGS && was_cut; i++)
        status = begin_session(&own, out, &was_cut);
    if (status == WICK_OK) monitor_post_sentinel(*out, &shared);
    secret_forget(&shared);
    SSL_CTX_free(own.terms.proof);
    return status;
}
