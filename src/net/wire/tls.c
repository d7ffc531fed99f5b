#include "net/wire/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <string.h>

static const unsigned char identity[] = {'w', 'i', 'c', 'k'};
static int key_index; // Of a context's copy of the key.

static void forget_key(void *context, void *key, CRYPTO_EX_DATA *data, int index, long number,
                       void *pointer) {
    (void)context;
    (void)data;
    (void)index;
    (void)number;
    (void)pointer;
    OPENSSL_clear_free(key, SECRET_BYTES);
}

static void reserve_key_index(void) {
    key_index = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, forget_key);
}

// OpenSSL takes a pre-shared key in the form of a session to resume.
static SSL_SESSION *session_of_key(SSL *link) {
    static const unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};
    const unsigned char *key = SSL_CTX_get_ex_data(SSL_get_SSL_CTX(link), key_index);
    SSL_SESSION *session = SSL_SESSION_new();
    if (session && SSL_SESSION_set1_master_key(session, key, SECRET_BYTES) &&
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(link, aes_128_gcm_sha256)) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_key(SSL *link, const EVP_MD *digest, const unsigned char **out_name,
                     size_t *out_size, SSL_SESSION **out_session) {
    (void)digest;
    *out_name = identity;
    *out_size = sizeof identity;
    *out_session = session_of_key(link);
    return *out_session != NULL;
}

// A worker has no certificate, so without the key the handshake fails.
static int find_key(SSL *link, const unsigned char *name, size_t size, SSL_SESSION **out_session) {
    const bool is_ours = size == sizeof identity && memcmp(name, identity, size) == 0;
    *out_session = is_ours ? session_of_key(link) : NULL;
    return 1;
}

wick_status tls_create(const secret *shared, tls_role role, SSL_CTX **out) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    // OpenSSL would free its state at exit, under the threads of connections that are still open.
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
    pthread_once(&once, reserve_key_index);
    SSL_CTX *context = *out =
        SSL_CTX_new(role == TLS_CLIENT ? TLS_client_method() : TLS_server_method());
    void *key = OPENSSL_memdup(shared->key, SECRET_BYTES);
    if (!context || !key || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") ||
        !SSL_CTX_set_num_tickets(context, 0) || !SSL_CTX_set_ex_data(context, key_index, key)) {
        OPENSSL_clear_free(key, SECRET_BYTES);
        SSL_CTX_free(context);
        *out = NULL;
        return FAIL(WICK_UNAVAILABLE, "OpenSSL cannot provide TLS 1.3");
    }
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    // No authority is trusted, so an impostor gets nowhere with a certificate.
    if (role == TLS_CLIENT) SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    return WICK_OK;
}

bool tls_met_another_secret(void) {
    const int reason = ERR_GET_REASON(ERR_peek_error());
    return reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER ||
           reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR;
}

wick_status tls_failure(const SSL *link) {
    const bool is_another_secret = tls_met_another_secret();
    const unsigned long code = ERR_peek_error();
    const char *words = ERR_reason_error_string(code);
    const int reason = ERR_GET_REASON(code);
    ERR_clear_error();
    if (SSL_is_init_finished(link) && SSL_session_reused(link))
        return FAIL(WICK_CONNECTION, "the data was damaged on the way (%s)",
                    words ? words : "TLS ended");
    if (reason == SSL_R_BINDER_DOES_NOT_VERIFY) return FAIL(WICK_CONNECTION, "wrong secret");
    if (is_another_secret) return FAIL(WICK_CONNECTION, "the worker has another secret");
    return FAIL(WICK_CONNECTION, "it is not %s of wick's (%s)",
                SSL_is_server(link) ? "a client" : "a worker",
                words ? words : "no secret was proved");
}
