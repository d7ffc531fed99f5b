// Bytes over a circuit, through TLS.
//
// OpenSSL only turns one buffer into another here, and never touches the socket. So many records
// share a system call, and one thread may send while another receives.
#pragma once

#include "net/wire/circuit.h"
#include "net/wire/tls.h"

typedef struct transport transport;

// Takes the socket, even if it fails. With no `tls`, bytes go as they are.
wick_status transport_create(int socket, SSL_CTX *tls, transport **out);
// Says nothing to the peer, so after a fork either process may destroy its copy.
void transport_destroy(transport *link);
circuit *transport_circuit(const transport *link);
int transport_socket(const transport *link);

// The connecting end may give a name before the handshake. After it, the other has that, or "".
wick_status transport_set_server_name(transport *link, const char *name);
const char *transport_server_name(const transport *link);

// Takes the handshake as far as it goes without waiting. It is done once the peer has proved the
// secret, and until then it needs the socket to be readable.
wick_status transport_handshake(transport *link, bool *out_is_done);
// The whole handshake. `deadline` is by now_nanoseconds.
wick_status transport_shake_hands(transport *link, int64_t deadline);
// Whether the handshake failed because the worker has another secret.
bool transport_met_another_secret(const transport *link);
// Both ends must do this at the same place in each stream.
void transport_stop_encrypting(transport *link);

// For a test, which cannot wait for the usual millions.
void transport_set_records_a_key(transport *link, size_t records);

// Sending is in two steps. Sealing encrypts the bytes into the circuit, where they wait until the
// socket has taken them.
wick_status transport_seal(transport *link, const void *from, size_t size);
wick_status transport_send(transport *link, bool may_wait);
bool transport_has_unsent(const transport *link);

// Gives 0 bytes if there are none yet.
wick_status transport_receive(transport *link, void *to, size_t most, bool may_wait,
                              size_t *out_size);
