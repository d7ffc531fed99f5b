#include "net/wire/transport.h"

#include "net/wire/codec.h"
#include "net/wire/sockets.h"
#include "support/base/clock.h"
#include "support/base/numbers.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    ARRIVED_BYTES = 256 << 10,
    RECORD_BYTES = 16 << 10,
    RECORDS_A_KEY = 1 << 22, // RFC 8446 allows AES-GCM some 2^24.5.
    MOST_WAITS_ASLEEP = 255,
};

struct transport {
    int socket;
    pthread_mutex_t lock; // Guards `tls`.
    SSL *tls;

    bool is_sealing; // Anything else that OpenSSL writes is an alert, as the connection ends.
    text sealed;
    size_t sent, records, records_a_key;

    int waits_asleep, penalty; // Waits left that skip the spin, and how many the next miss costs.
    size_t taken, arrived_size;
    char arrived[ARRIVED_BYTES];
};

// ---- OpenSSL's view of the buffers ----

static size_t take_arrived(transport *link, void *to, size_t most) {
    const size_t left = link->arrived_size - link->taken, size = left < most ? left : most;
    memcpy(to, link->arrived + link->taken, size);
    link->taken += size;
    return size;
}

static int give_to_tls(BIO *buffers, char *to, size_t most, size_t *out_size) {
    *out_size = take_arrived(BIO_get_data(buffers), to, most);
    BIO_clear_retry_flags(buffers);
    if (*out_size == 0) BIO_set_retry_read(buffers);
    return *out_size > 0;
}

static int take_from_tls(BIO *buffers, const char *from, size_t size, size_t *out_size) {
    transport *link = BIO_get_data(buffers);
    if (link->is_sealing) put_bytes(&link->sealed, from, size);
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
    link->socket = socket;
    link->records_a_key = RECORDS_A_KEY;
    pthread_mutex_init(&link->lock, NULL);
    const struct timeval slice = {0, 1000L * TRANSPORT_SLICE_MILLISECONDS};
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &slice, sizeof slice);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &slice, sizeof slice);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (!tls || attach_tls(link, tls)) return WICK_OK;
    transport_destroy(link);
    *out = NULL;
    return FAIL_NO_MEMORY();
}

void transport_destroy(transport *link) {
    if (!link) return;
    SSL_free(link->tls);
    close(link->socket);
    text_release(&link->sealed);
    pthread_mutex_destroy(&link->lock);
    free(link);
}

int transport_socket(const transport *link) {
    return link->socket;
}

static wick_status socket_status(ssize_t moved) {
    if (moved > 0 || (moved < 0 && (errno == EAGAIN || errno == EINTR))) return WICK_OK;
    return moved == 0 || errno == ECONNRESET || errno == EPIPE
               ? FAIL(WICK_CONNECTION, "the other end closed the connection")
               : FAIL(WICK_CONNECTION, "the connection failed: %s", strerror(errno));
}

static ssize_t receive(transport *link, int flags) {
    return recv(link->socket, link->arrived, ARRIVED_BYTES, flags);
}

// Waking a thread takes tens of microseconds, so a wait begins awake. Where that keeps failing,
// because the peer is slow or the processor is wanted, ever more waits go straight to sleep.
static ssize_t await_bytes(transport *link) {
    if (link->waits_asleep > 0) {
        link->waits_asleep--;
        return receive(link, 0);
    }
    for (const int64_t until = now_nanoseconds() + TRANSPORT_SPIN_NANOSECONDS;
         now_nanoseconds() < until; sched_yield()) {
        const ssize_t size = receive(link, MSG_DONTWAIT);
        if (size >= 0 || errno != EAGAIN) {
            link->penalty /= 2;
            return size;
        }
    }
    link->waits_asleep = link->penalty;
    link->penalty = (int)min_i64(2 * link->penalty + 1, MOST_WAITS_ASLEEP);
    return receive(link, 0);
}

// Only once all that had arrived is taken.
static wick_status refill(transport *link, bool may_wait) {
    const ssize_t size = may_wait ? await_bytes(link) : receive(link, MSG_DONTWAIT);
    link->taken = 0;
    link->arrived_size = max_i64(size, 0);
    return socket_status(size);
}

wick_status transport_send(transport *link, bool may_wait) {
    if (!transport_has_unsent(link)) return WICK_OK;
    const ssize_t size =
        send(link->socket, link->sealed.data + link->sent, link->sealed.length - link->sent,
             MSG_NOSIGNAL | (may_wait ? 0 : MSG_DONTWAIT));
    link->sent += max_i64(size, 0);
    if (!transport_has_unsent(link)) link->sent = link->sealed.length = 0;
    return socket_status(size);
}

bool transport_has_unsent(const transport *link) {
    return link->sent < link->sealed.length;
}

const char *transport_server_name(const transport *link) {
    const char *name = SSL_get_servername(link->tls, TLSEXT_NAMETYPE_host_name);
    return name ? name : "";
}

// A handshake's messages are far smaller than a socket's buffer, so each is sent at once.
wick_status transport_handshake(transport *link, bool *out_is_done) {
    TRY(refill(link, false));
    ERR_clear_error();
    link->is_sealing = true;
    const int result = SSL_do_handshake(link->tls);
    link->is_sealing = false;
    *out_is_done = result == 1 && SSL_session_reused(link->tls);
    const wick_status sent = transport_send(link, false);
    if (!*out_is_done && SSL_get_error(link->tls, result) != SSL_ERROR_WANT_READ)
        return tls_failure(link->tls);
    return sent;
}

wick_status transport_open(int socket, SSL_CTX *tls, const char *server_name, int64_t deadline,
                           transport **out) {
    TRY(transport_create(socket, tls, out));
    const bool is_named = !server_name || SSL_set_tlsext_host_name((*out)->tls, server_name);
    bool is_done = false;
    wick_status status = is_named ? transport_handshake(*out, &is_done) : FAIL_NO_MEMORY();
    while (status == WICK_OK && !is_done)
        status = socket_wait(socket, POLLIN, deadline)
                     ? transport_handshake(*out, &is_done)
                     : FAIL(WICK_CONNECTION, "it took the connection, but did not answer in time");
    if (status != WICK_OK) transport_destroy(*out);
    return status;
}

void transport_stop_encrypting(transport *link) {
    SSL_free(link->tls);
    link->tls = NULL;
}

void transport_set_records_a_key(transport *link, size_t records) {
    link->records_a_key = records;
}

wick_status transport_seal(transport *link, const void *from, size_t size) {
    if (!link->tls || size == 0) {
        put_bytes(&link->sealed, from, size);
        return text_status(&link->sealed);
    }
    pthread_mutex_lock(&link->lock);
    link->records += size / RECORD_BYTES + 1;
    if (link->records > link->records_a_key &&
        SSL_key_update(link->tls, SSL_KEY_UPDATE_NOT_REQUESTED))
        link->records = 0;
    link->is_sealing = true;
    const wick_status status = SSL_write_ex(link->tls, from, size, &size)
                                   ? text_status(&link->sealed)
                                   : tls_failure(link->tls);
    link->is_sealing = false;
    pthread_mutex_unlock(&link->lock);
    return status;
}

// One record at most, so that nothing past the end of encryption is taken for one.
static wick_status open_arrived(transport *link, void *to, size_t most, size_t *out_size) {
    if (!link->tls) {
        *out_size = take_arrived(link, to, most);
        return WICK_OK;
    }
    *out_size = 0;
    pthread_mutex_lock(&link->lock);
    const bool has_input = link->taken != link->arrived_size || SSL_pending(link->tls);
    // SSL_get_error would take an error of the host program's for this call's.
    if (has_input) ERR_clear_error();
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
    TRY(refill(link, may_wait));
    return open_arrived(link, to, most, out_size);
}
