// How a further connection reaches the process that serves its client: a stripe, or the
// replacement of one that was lost.
//
// TLS's state cannot move between processes, so there are two handshakes. The first proves the
// secret to the listener and names the session, whose process is then handed the bare socket. The
// second has a key of that connection's own, which only the session's client was told. So nobody
// else can join, and nobody on the path can swap one stripe for another.
//
// No step waits, so one thread can have many under way.
#pragma once

#include "net/wire/sockets.h"
#include "net/wire/transport.h"

// A session's connections are numbered: its own, and then its stripes.
enum { MAIN_CONNECTION = 0, MOST_STRIPES = 16 };

// Both halves are random. The first is the same for as long as a worker runs.
typedef struct session_id {
    uint64_t worker, client;
} session_id;

// What the greetings settled.
typedef struct session_terms {
    session_id id;
    unsigned char key[SECRET_BYTES];
    uint32_t stripe_count;
    bool encrypts;
    int64_t resume_within;
    // Only at the client's end.
    SSL_CTX *proof; // Holds the worker's secret, for the first handshake.
    socket_address worker;
} session_terms;

// The listener's answer to the first handshake.
typedef enum join_verdict { SESSION_FOUND = 1, SESSION_ENDED, WORKER_RESTARTED } join_verdict;

// The client's last word. It may give up just as the worker's handshake ends, so it says when it
// has not.
typedef struct join_claim {
    uint32_t serial;   // It rises, so one that was held up on the way cannot undo a later one.
    uint16_t is_first; // The second handshake's TLS is to be the new stripe's.
    uint16_t own_port; // As the client sees it.
} join_claim;

// The serial of a claim that is a sentinel's, and wants no connection.
#define CLIENT_HAS_ENDED UINT32_MAX

typedef enum join_stage {
    JOIN_CONNECTING,
    JOIN_PROVING_SECRET,
    JOIN_AWAITING_VERDICT,
    JOIN_PROVING_KEY,
    JOIN_AWAITING_CLAIM,
    JOIN_DONE,
} join_stage;

typedef struct joining {
    transport *link; // The caller's to destroy or keep, however it ends.
    join_stage stage;
    uint32_t number;
    join_claim claim;
    bool is_direct; // Both ends see one port for the client, so no proxy lies between them.
    // After a failure at the client's end.
    bool was_refused; // Nothing listens there.
    bool is_hopeless; // The worker does not have the session, and never will.
} joining;

wick_status join_as_client(const session_terms *terms, uint32_t number, join_claim claim,
                           joining *out);
// It takes the socket, even if it fails.
wick_status join_as_worker(const session_terms *terms, uint32_t number, int socket, joining *out);
// Goes as far as it can. Call it again once the socket has joining_events.
wick_status joining_advance(joining *self, const session_terms *terms);
short joining_events(const joining *self);

// ---- For the listener, once the secret is proved ----

// Whether that peer wants to join a session, and which.
bool is_joining(const transport *link, session_id *out_id, uint32_t *out_number);
void joining_answer(transport *link, join_verdict verdict);
