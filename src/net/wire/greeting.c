#include "net/wire/greeting.h"

#include "net/wire/internal.h"
#include "net/wire/sockets.h"
#include "net/wire/stripes.h"
#include "support/base/decimal.h"
#include "support/base/escape.h"
#include "support/base/numbers.h"

#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

#define USUAL_TIMEOUT (30 * SECOND)
#define LONGEST_CONNECT (10 * SECOND)

int64_t parse_timeout(const char *seconds) {
    const char *end;
    const double value = decimal_parse(seconds, &end);
    return !*end && value >= 0.1 && value <= 1e9 ? (int64_t)(value * SECOND) : 0;
}

// The first two fields are the same in every version.
static wick_status send_greeting(channel *line, const stripe_terms *own) {
    text *out = channel_begin_reply(line, FRAME_GREETING, 0);
    put_u32(out, WIRE_VERSION);
    put_string(out, WICK_VERSION);
    put_i64(out, line->timeout);
    PUT_EACH(uint8_t, out, own->encrypts, own->count);
    put_u32(out, own->process);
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
static wick_status exchange(channel *line, tls_role role, stripe_terms own) {
    frame theirs;
    TRY(send_greeting(line, &own));
    TRY(channel_receive(line, &theirs));
    decoder *in = &theirs.body;
    const uint32_t wire = get_u32(in);
    const char *release = get_string(in);
    const bool is_greeting = theirs.header.kind == FRAME_GREETING && !in->failed;
    if (is_greeting && wire != WIRE_VERSION)
        refuse_version(line, role == TLS_CLIENT ? "worker" : "client", wire, release);
    const int64_t timeout = get_i64(in);
    stripe_terms offered = {.proof = own.proof};
    offered.encrypts = get_u8(in);
    offered.count = get_u8(in);
    offered.process = (pid_t)get_u32(in);
    get_bytes(in, offered.key, sizeof offered.key);
    if (!is_greeting || !is_fully_read(in)) channel_close(line, "the greeting is malformed");
    channel_finish(line);
    TRY(channel_status(line));
    stripe_terms agreed = role == TLS_WORKER ? own : offered;
    agreed.count = min_i64(own.count, offered.count);
    if (!agreed.encrypts) transport_stop_encrypting(line->link);
    TRY(stripes_create(line, &agreed));
    return channel_start(line, timeout);
}

static wick_status greet(transport *link, const char *name, int64_t timeout, tls_role role,
                         stripe_terms own, channel **out) {
    TRY(channel_create(link, name, timeout, out));
    const wick_status status = exchange(*out, role, own);
    if (status != WICK_OK) {
        channel_destroy(*out);
        *out = NULL;
    }
    return status;
}

wick_status greet_client(transport *link, int64_t timeout, bool encrypts, channel **out) {
    stripe_terms own = {.process = getpid(), .encrypts = encrypts};
    if (RAND_priv_bytes(own.key, sizeof own.key) != 1 || stripes_wanted(&own.count) != WICK_OK)
        own.count = 0;
    return greet(link, "", timeout, TLS_WORKER, own, out);
}

static wick_status reach(const char *address, const secret *shared, int64_t deadline,
                         SSL_CTX **out_tls, transport **out) {
    int socket;
    TRY(tls_create(shared, TLS_CLIENT, out_tls));
    TRY(socket_connect(address, deadline, &socket));
    const wick_status status = transport_open(socket, *out_tls, NULL, deadline, out);
    if (status == WICK_OK) return WICK_OK;
    return FAIL(status, "%s. This end's secret is from %s", wick_error_message(), shared->source);
}

wick_status greet_worker(const char *address, const char *name, channel **out) {
    const char *setting = getenv("WICK_TIMEOUT");
    const int64_t timeout = setting && *setting ? parse_timeout(setting) : USUAL_TIMEOUT;
    if (!timeout)
        return FAIL(WICK_INVALID, "WICK_TIMEOUT is '%.32s', which is not seconds from 0.1 up",
                    setting);
    secret shared;
    transport *link;
    stripe_terms own = {.encrypts = true};
    TRY(stripes_wanted(&own.count));
    TRY_IN(secret_load(NULL, false, &shared), "%s", name);
    wick_status status = reach(
        address, &shared, now_nanoseconds() + min_i64(timeout, LONGEST_CONNECT), &own.proof, &link);
    secret_forget(&shared);
    if (status == WICK_OK)
        status = greet(link, name, timeout, TLS_CLIENT, own, out);
    else
        status_add_context("%s", name);
    SSL_CTX_free(own.proof);
    return status;
}
