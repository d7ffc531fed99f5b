#include "net/wire/transport.h"

#include "net/wire/sockets.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    RECORD_BYTES = 16 << 10,
    RECORDS_A_KEY = 1 << 22, // RFC 8446 allows AES-GCM some 2^24.5.
};

struct transport {
    circuit *line;
    pthread_mutex_t lock; // Guards `tls`.
    SSL *tls;

    bool is_sealing; // Anything else that OpenSSL writes is an alert, as the connection ends.
    bool lacks_memory, met_another_secret;
    size_t records, records_a_key;
    // What OpenSSL will copy after the record that it is handling, if that is bulk.
    const char *unsealed, *destination;
    size_t unsealed_size;
};

// ---- OpenSSL's view of the circuit ----

static int give_to_tls(BIO *buffers, char *to, size_t most, size_t *out_size) {
    const transport *link = BIO_get_data(buffers);
    *out_size = circuit_read(link->line, to, most, link->destination);
    BIO_clear_retry_flags(buffers);
    if (*out_size == 0) BIO_set_retry_read(buffers);
    return *out_size > 0;
}

static int take_from_tls(BIO *buffers, const char *from, size_t size, size_t *out_size) {
    transport *link = BIO_get_data(buffers);
    const bool has_next = link->unsealed_size > RECORD_BYTES;
    link->unsealed = has_next ? link->unsealed + RECORD_BYTES : NULL;
    link->unsealed_size = has_next ? link->unsealed_size - RECORD_BYTES : 0;
    if (link->is_sealing && !link->lacks_memory)
        link->lacks_memory = !circuit_write(link->line, from, size, link->unsealed);
    *out_size = size;
    return 1;
}

static long control(BIO *buffers, int command, long number, void *pointer) {
    (void)buffers;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *method;

static void make_method(void) {
    if (!(method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "wick"))) return;
    BIO_meth_set_read_ex(method, give_to_tls);
    BIO_meth_set_write_ex(method, take_from_tls);
    BIO_meth_set_ctrl(method, control);
}

static bool attach_tls(transport *link, SSL_CTX *tls) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_method);
    BIO *buffers = method && (link->tls = SSL_new(tls)) ? BIO_new(method) : NULL;
    if (!buffers) return false;
    BIO_set_data(buffers, link);
    BIO_set_init(buffers, 1);
    SSL_set_bio(link->tls, buffers, buffers);
    (SSL_is_server(link->tls) ? SSL_set_accept_state : SSL_set_connect_state)(link->tls);
    return true;
}

// ---- The transport ----

wick_status transport_create(int socket, SSL_CTX *tls, transport **out) {
    transport *link = *out = calloc(1, sizeof *link);
    if (!link) {
        close(socket);
        return FAIL_NO_MEMORY();
    }
    link->records_a_key = RECORDS_A_KEY;
    pthread_mutex_init(&link->lock, NULL);
    if (circuit_create(socket, &link->line) == WICK_OK && (!tls || attach_tls(link, tls)))
        return WICK_OK;
    transport_destroy(link);
    *out = NULL;
    return FAIL_NO_MEMORY();
}

void transport_destroy(transport *link) {
    if (!link) return;
    SSL_free(link->tls);
    circuit_destroy(link->line);
    pthread_mutex_destroy(&link->lock);
    free(link);
}

circuit *transport_circuit(const transport *link) {
    return link->line;
}

int transport_socket(const transport *link) {
    return circuit_socket(link->line);
}

wick_status transport_send(transport *link, bool may_wait) {
    return circuit_send(link->line, may_wait);
}

bool transport_has_unsent(const transport *link) {
    return circuit_has_unsent(link->line);
}

wick_status transport_set_server_name(transport *link, const char *name) {
    return SSL_set_tlsext_host_name(link->tls, name) ? WICK_OK : FAIL_NO_MEMORY();
}

const char *transport_server_name(const transport *link) {
    const char *name = SSL_get_servername(link->tls, TLSEXT_NAMETYPE_host_name);
    return name ? name : "";
}

// A handshake's messages are far smaller than a socket's buffer, so each is sent at once.
static wick_status handshake_on_input(transport *link, bool *out_is_done) {
    ERR_clear_error();
    link->is_sealing = true;
    const int result = SSL_do_handshake(link->tls);
    link->is_sealing = false;
    *out_is_done = result == 1 && SSL_session_reused(link->tls);
    const wick_status sent = link->lacks_memory ? FAIL_NO_MEMORY() : transport_send(link, false);
    if (*out_is_done || SSL_get_error(link->tls, result) == SSL_ERROR_WANT_READ) return sent;
    link->met_another_secret = tls_met_another_secret();
    return tls_failure(link->tls);
}

wick_status transport_handshake(transport *link, bool *out_is_done) {
    do {
        TRY(handshake_on_input(link, out_is_done));
        if (!*out_is_done) TRY(circuit_receive(link->line, false));
    } while (!*out_is_done && circuit_has_input(link->line));
    return WICK_OK;
}

wick_status transport_shake_hands(transport *link, int64_t deadline) {
    for (bool is_done;;) {
        TRY(transport_handshake(link, &is_done));
        if (is_done) return WICK_OK;
        if (!socket_wait(transport_socket(link), POLLIN, deadline))
            return FAIL(WICK_CONNECTION, "it took the connection, but did not answer in time");
    }
}

bool transport_met_another_secret(const transport *link) {
    return link->met_another_secret;
}

void transport_stop_encrypting(transport *link) {
    SSL_free(link->tls);
    link->tls = NULL;
}

void transport_set_records_a_key(transport *link, size_t records) {
    link->records_a_key = records;
}

wick_status transport_seal(transport *link, const void *from, size_t size) {
    if (size == 0) return WICK_OK;
    if (!link->tls) return circuit_write(link->line, from, size, NULL) ? WICK_OK : FAIL_NO_MEMORY();
    pthread_mutex_lock(&link->lock);
    link->records += size / RECORD_BYTES + 1;
    if (link->records > link->records_a_key &&
        SSL_key_update(link->tls, SSL_KEY_UPDATE_NOT_REQUESTED))
        link->records = 0;
    link->is_sealing = true;
    link->unsealed = from;
    link->unsealed_size = size;
    wick_status status =
        SSL_write_ex(link->tls, from, size, &size) ? WICK_OK : tls_failure(link->tls);
    if (link->lacks_memory) status = FAIL_NO_MEMORY();
    link->is_sealing = false;
    pthread_mutex_unlock(&link->lock);
    return status;
}

// One record at most. A bare circuit learns only from a read how much to take from its socket.
static wick_status open_arrived(transport *link, void *to, size_t most, size_t *out_size) {
    if (!link->tls) {
        *out_size = circuit_read(link->line, to, most, NULL);
        return WICK_OK;
    }
    *out_size = 0;
    pthread_mutex_lock(&link->lock);
    const bool has_input = circuit_has_input(link->line) || SSL_pending(link->tls) ||
                           circuit_state_of(link->line) == CIRCUIT_BARE;
    // SSL_get_error would take an error of the host program's for this call's.
    if (has_input && ERR_peek_error()) ERR_clear_error();
    link->destination = most > 2 * RECORD_BYTES ? to : NULL;
    const bool is_sound = !has_input || SSL_read_ex(link->tls, to, most, out_size) ||
                          SSL_get_error(link->tls, 0) == SSL_ERROR_WANT_READ;
    const wick_status status = is_sound ? WICK_OK : tls_failure(link->tls);
    pthread_mutex_unlock(&link->lock);
    return status;
}

wick_status transport_receive(transport *link, void *to, size_t most, bool may_wait,
                              size_t *out_size) {
    TRY(open_arrived(link, to, most, out_size));
    if (*out_size > 0) return WICK_OK;
    TRY(circuit_receive(link->line, may_wait));
    return open_arrived(link, to, most, out_size);
}
