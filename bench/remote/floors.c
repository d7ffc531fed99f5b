#include "floors.h"

#include "net/wire/sockets.h"
#include "support/base/clock.h"
#include "support/base/io.h"
#include "support/profile/span.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/evp.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { PING_BYTES = 64, RECORD_BYTES = 16 << 10 };

// It says how many bytes follow it, which the echo reads before it sends the ball back.
typedef struct ball {
    size_t load;
    char rest[PING_BYTES - sizeof(size_t)];
} ball;

static bool catch_ball(int socket, ball *out) {
    return recv(socket, out, sizeof *out, MSG_WAITALL) == sizeof *out;
}

static _Noreturn void echo(int socket) {
    static char sink[256 << 10];
    for (ball caught; catch_ball(socket, &caught); write_all(socket, &caught, sizeof caught))
        for (ssize_t size = 1; caught.load > 0 && size > 0; caught.load -= size)
            size = recv(socket, sink, sizeof sink, 0);
    _exit(0);
}

wick_status pour(int socket, const void *from, size_t bytes) {
    ball thrown = {.load = bytes};
    return write_all(socket, &thrown, sizeof thrown) && write_all(socket, from, bytes) &&
                   catch_ball(socket, &thrown)
               ? WICK_OK
               : FAIL(WICK_IO, "the echo has stopped");
}

wick_status echo_start(int *out_socket) {
    int listener;
    endpoint place;
    TRY(socket_listen("127.0.0.1:0", &listener, &place));
    TRY(socket_connect(place.text, now_nanoseconds() + SECOND, out_socket));
    socket_wait(listener, POLLIN, now_nanoseconds() + SECOND);
    const int other = socket_accept(listener, &place);
    close(listener);
    setsockopt(other, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(*out_socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (fork() != 0) {
        close(other);
        return WICK_OK;
    }
    close(*out_socket);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    echo(other);
}

wick_status ping_pong(int socket, int count) {
    for (int i = 0; i < count; i++) TRY(pour(socket, NULL, 0));
    return WICK_OK;
}

wick_status encrypt_records(size_t bytes) {
    static unsigned char record[RECORD_BYTES], key[16], nonce[12];
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    bool works = cipher && EVP_EncryptInit_ex(cipher, EVP_aes_128_gcm(), NULL, key, nonce);
    for (size_t done = 0; works && done < bytes; done += RECORD_BYTES)
        works = EVP_EncryptUpdate(cipher, record, &(int){0}, record, RECORD_BYTES);
    EVP_CIPHER_CTX_free(cipher);
    return works ? WICK_OK : FAIL(WICK_UNAVAILABLE, "OpenSSL has no AES-GCM");
}

wick_status mark_spans(int count) {
    for (int i = 0; i < count; i++) span_end(span_begin(EVENT_CALL, "nothing", 0), WICK_OK);
    return WICK_OK;
}
