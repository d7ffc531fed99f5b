// Bytes over a socket, through TLS.
//
// OpenSSL only turns one buffer into another here, and never touches the socket. So many records
// share a system call, and one thread may send while another receives.
#pragma once

#include "net/wire/tls.h"

// No step waits for longer than this, so that its caller can look around.
enum { TRANSPORT_SLICE_MILLISECONDS = 100 };
// A wait begins awake, for longer than a busy peer leaves between its batches.
enum { TRANSPORT_SPIN_NANOSECONDS = 400000 };

typedef struct transport transport;

// Takes the socket, even if it fails. With no `tls`, bytes go as they are.
wick_status transport_create(int socket, SSL_CTX *tls, transport **out);
// That, and the whole handshake. `server_name` may be NULL, and `deadline` is by now_nanoseconds.
wick_status transport_open(int socket, SSL_CTX *tls, const char *server_name, int64_t deadline,
                           transport **out);
// Says nothing to the peer, so after a fork either process may destroy its copy.
void transport_destroy(transport *link);
int transport_socket(const transport *link);

// After the handshake, at the accepting end: what transport_open was given, or "".
const char *transport_server_name(const transport *link);

// Takes the handshake as far as it goes without waiting. It is done once the peer has proved the
// secret, and until then it needs the socket to be readable.
wick_status transport_handshake(transport *link, bool *out_is_done);
// Both ends must do this at the same place in each stream.
void transport_stop_encrypting(transport *link);

// For a test, which cannot wait for the usual millions.
void transport_set_records_a_key(transport *link, size_t records);

// Sending is in two steps. Sealing encrypts the bytes into a buffer here, where they wait until the
// socket has taken them.
wick_status transport_seal(transport *link, const void *from, size_t size);
wick_status transport_send(transport *link, bool may_wait);
bool transport_has_unsent(const transport *link);

// Gives 0 bytes if there are none yet.
wick_status transport_receive(transport *link, void *to, size_t most, bool may_wait,
                              size_t *out_size);
