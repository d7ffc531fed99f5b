// How a stripe's connection reaches the process that serves its client.
//
// TLS's state cannot move between processes, so there are two handshakes. The first proves the
// secret to the listener and names the process, which is then handed the bare socket. The second
// has a key of that stripe's own, so nobody on the path can swap one stripe for another. The worker
// begins it, which tells the client that the listener has stopped reading.
#pragma once

#include "net/wire/channel.h"

#include <sys/types.h>

// What the greetings settled.
typedef struct stripe_terms {
    uint32_t count;
    pid_t process; // The worker's.
    unsigned char key[SECRET_BYTES];
    bool encrypts;
    SSL_CTX *proof; // Holds the worker's secret, for the first handshake. NULL at the worker's end.
} stripe_terms;

// It takes no longer than the channel may be silent for, which is a second at most.
wick_status join_as_client(const channel *line, const stripe_terms *terms, uint32_t number,
                           transport **out);
// It takes the socket, even if it fails.
wick_status join_as_worker(const stripe_terms *terms, uint32_t number, int socket, transport **out);

// For the listener, once the secret is proved: whether that is a stripe, and whose.
bool is_joining(const transport *link, pid_t *out_process, uint32_t *out_number);
